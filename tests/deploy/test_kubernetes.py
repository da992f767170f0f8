"""The chart against a real API server. There is no kubelet: the test starts the pods' containers with Docker."""

import base64
import json
import secrets
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import greenroom
from support.processes import ROOT, free_port, wait_until
from support.shell import daemon, run

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(1800)]

CHART, IMAGE = ROOT / "deploy/helm", "greenroom-test-chart"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(16)
    store, peers, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
    key = rsa.generate_private_key(65537, 2048)
    (folder / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
    (folder / "tokens").write_text(f"{token},test,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
    for kind, value in (
        ("cluster", server),
        ("user", {"token": token}),
        ("context", {"cluster": "test", "user": "test"}),
    ):
        config[f"{kind}s"] = [{"name": "test", kind: value}]
    (folder / "config").write_text(json.dumps(config))
    etcd = [f"--data-dir={folder}/etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    api = [f"--etcd-servers={store}", f"--secure-port={port}", f"--cert-dir={folder}", "--token-auth-file=tokens"]
    api += ["--authorization-mode=RBAC"]
    api += ["--bind-address=127.0.0.1", "--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none"]
    api += ["--service-account-key-file=key", "--service-account-signing-key-file=key", "--service-account-issuer=test"]
    with (
        pytest.MonkeyPatch.context() as patch,
        daemon(folder / "etcd.log", "etcd", *etcd, f"--listen-peer-urls={peers}"),
        daemon(folder / "api.log", "kube-apiserver", *api, cwd=folder),
    ):
        patch.setenv("KUBECONFIG", str(folder / "config"))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        wait_until(lambda: run("kubectl", "get", "--raw=/readyz", check=False) == "ok")
        wait_until(lambda: "created" in run("kubectl", "create", "serviceaccount", "default", check=False))
        run("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        yield port, folder / "apiserver.crt"


def get(kind, release, component="learner"):
    selector = f"app.kubernetes.io/instance={release}" + f",app.kubernetes.io/component={component}" * (kind == "job")
    found = run("kubectl", "get", kind, f"--selector={selector}", "--output=json")
    (item,) = json.loads(found)["items"]
    return item


def admit(template):
    """What the API server says to the pod that a controller would make."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tried"}, "spec": template["spec"]}
    return run("kubectl", "create", "--dry-run=server", "--filename=-", input=json.dumps(pod), check=False)


class Node:
    """Starts a pod's container with its image, arguments, environment, mounts, user and limits on privilege."""

    def __init__(self, folder, release, cleanup):
        self.folder, self._release, self._cleanup = folder, release, cleanup
        self._network = run("docker", "network", "create", "--internal", f"greenroom-{secrets.token_hex(4)}").strip()
        cleanup.callback(run, "docker", "network", "rm", self._network)

    def start(self, template):
        spec, service = template["spec"], get("service", self._release)
        (container,), user = spec["containers"], spec["securityContext"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        options = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", f"--network={self._network}"]
        options += [
            f"--user={user['runAsUser']}:{user['runAsGroup']}",
            f"--memory={container['resources']['limits']['memory'][:-1]}",
        ]
        options += [f"--env={x['name']}={x['value']}" for x in container["env"]]
        if service["spec"]["selector"].items() <= template["metadata"]["labels"].items():
            options += [f"--network-alias={service['metadata']['name']}"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            source = self._fill(volumes[mount["name"]])
            options += [f"--volume={source}:{mount['mountPath']}{':ro' * mount.get('readOnly', False)}"]
        arguments = [argument.replace("$$", "$") for argument in container["args"]]
        started = run("docker", "run", "--detach", *options, container["image"], *arguments).strip()
        self._cleanup.callback(run, "docker", "rm", "--force", started)
        self._cleanup.callback(lambda: print(run("docker", "logs", "--tail=20", started, check=False)))
        for probe in ("startupProbe", "livenessProbe"):
            command = [
                "docker",
                "exec",
                started,
                "sh",
                "-c",
                '"$@" && echo passed',
                "-",
                *container[probe]["exec"]["command"],
            ]
            wait_until(lambda command=command: "passed" in run(*command, check=False))
        return started

    def _fill(self, volume):
        path = self.folder / volume.get("persistentVolumeClaim", {}).get("claimName", secrets.token_hex(4))
        path.mkdir(exist_ok=True)
        path.chmod(0o777)
        for name, text in get("configmap", self._release)["data"].items() if "configMap" in volume else ():
            (path / name).write_text(text)
        for item in volume.get("secret", {}).get("items", []):
            (path / item["path"]).write_bytes(base64.b64decode(get("secret", self._release)["data"][item["key"]]))
        return path


def test_the_chart_installs_trains_scales_and_upgrades(cluster, tmp_path):
    run("docker", "build", "--quiet", "--file=deploy/Dockerfile", "--target=cpu", f"--tag={IMAGE}", ".", cwd=ROOT)
    settings = {"hidden": [32], "rollout_steps": 32, "env_args": {"size": 6}}
    values = {"image": IMAGE, "run": {"env": "/code/catch.py:Catch", "steps": 10**9, "settings": settings}}
    (tmp_path / "values.json").write_text(json.dumps(values))
    code = rf"--set-file=files.catch\.py={ROOT}/examples/catch.py"
    run("helm", "install", "catch", CHART, "--values=values.json", code)
    job, actors, keys = get("job", "catch"), get("deployment", "catch"), get("secret", "catch")["data"]
    assert all("created" in admit(x["spec"]["template"]) for x in (job, actors))
    assert get("networkpolicy", "catch")["spec"]["ingress"]

    with ExitStack() as cleanup:
        node, folder = Node(tmp_path, "catch", cleanup), tmp_path / "catch-runs/run"
        actor, learner = node.start(actors["spec"]["template"]), node.start(job["spec"]["template"])
        wait_until((folder / "metrics.jsonl").exists)
        wait_until(lambda: any(line["updates"] for line in greenroom.Run(folder).metrics))
        run("kubectl", "scale", "deployment/catch-actors", "--replicas=7")
        run("docker", "stop", "--time=120", learner)
        steps = greenroom.Run(folder).summary["env_steps"] + 15_000

        run("helm", "upgrade", "catch", CHART, "--reuse-values", f"--set=run.steps={steps}")
        assert get("secret", "catch")["data"] == keys
        assert get("deployment", "catch")["spec"] == actors["spec"] | {"replicas": 7}
        assert get("job", "catch")["metadata"]["name"] != job["metadata"]["name"]
        learner = node.start(get("job", "catch")["spec"]["template"])
        assert run("docker", "wait", learner, actor).split() == ["0", "0"]
        assert "Resumed at" in run("docker", "logs", learner)
        assert greenroom.Run(folder).summary["best_return"] > 0.5
        (stopper,) = get("job", "catch", "stop-actors")["spec"]["template"]["spec"]["containers"]
        run("docker", "run", "--rm", "--network=none", f"--entrypoint={stopper['command'][0]}", stopper["image"], "-V")
    run("helm", "uninstall", "catch")
    assert get("persistentvolumeclaim", "catch")


def test_the_actors_are_scaled_to_zero_when_the_learner_ends_and_come_back_for_the_next(cluster, processes, tmp_path):
    """The pod's script runs here, with the pod's token. The test marks the Job complete, as its controller would."""
    port, certificate = cluster
    run("helm", "install", "ending", CHART, "--set=image=x,run.steps=100")
    template = get("job", "ending", "stop-actors")["spec"]["template"]
    (container,), account = template["spec"]["containers"], template["spec"]["serviceAccountName"]
    assert "created" in admit(template)
    for request in ("get secrets", "patch deployments/ending-actors", "create pods"):
        as_pod = f"--as=system:serviceaccount:default:{account}"
        assert run("kubectl", "auth", "can-i", *request.split(), as_pod, check=False).startswith("no")
    (tmp_path / "token").write_text(run("kubectl", "create", "token", account))
    (tmp_path / "ca.crt").write_bytes(certificate.read_bytes())
    script = container["command"][2].replace("/var/run/secrets/kubernetes.io/serviceaccount", str(tmp_path))
    script = script.replace("time.sleep(POLL_SECONDS)", "print('still running', flush=True) or time.sleep(0.2)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        patch.setenv("KUBERNETES_SERVICE_PORT", str(port))
        stopper = processes.python("-c", script, *container["args"])
    wait_until(lambda: "still running" in stopper.stdout)
    assert (get("deployment", "ending")["spec"]["replicas"], "Trying again" in stopper.stdout) == (2, False)

    now = "2030-01-01T00:00:00Z"
    conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
    status = json.dumps({"status": {"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions}})
    job = get("job", "ending")["metadata"]["name"]
    run("kubectl", "patch", "job", job, "--subresource=status", "--type=merge", f"--patch={status}")
    stopper.ends_with(0)
    for change, replicas in (("actors.processes=2", 0), ("run.steps=200", 2)):
        run("helm", "upgrade", "ending", CHART, "--reuse-values", f"--set={change}")
        assert get("deployment", "ending")["spec"]["replicas"] == replicas


def test_a_gpu_is_requested_and_the_namespace_would_refuse_a_lax_pod(cluster):
    run("helm", "install", "gpu", CHART, "--set=image=cpu,learner.image=cuda,learner.gpus=1")
    template = get("job", "gpu")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]["nvidia.com/gpu"]) == ("cuda", "1")
    assert "created" in admit(template)
    del container["securityContext"]
    assert "violates PodSecurity" in admit(template)


@pytest.mark.parametrize(
    ("values", "message"),
    [("image=", "Set image"), ("image=x,actors.replica=3", "replica"), ("image=x,actors.replicas=-1", "minimum")],
)
def test_wrong_values_are_refused(values, message):
    assert message in run("helm", "template", CHART, f"--set={values}", check=False)
