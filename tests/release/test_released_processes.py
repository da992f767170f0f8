"""Promise 1 on the wire: a release's actors and followers work with today's learner."""

import base64
import json
import subprocess
import sys
import tarfile

import pytest
import zmq
from google.protobuf.json_format import ParseDict

import greenroom
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data
from support.processes import ROOT, Client, flags, free_port, wait_for_status, wait_until
from support.rig import small

RELEASE = "1f793bb"
RECORDINGS = sorted((ROOT / "tests/fixtures" / RELEASE / "messages").iterdir())


def snapshot_info(snapshot):
    return json.loads(json.loads(snapshot[8 : 8 + int.from_bytes(snapshot[:8], "little")])["__metadata__"]["info"])


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_recorded_messages_are_accepted_and_answered_in_a_form_that_their_sender_reads(path, processes):
    """A released actor refuses a layout or a snapshot that has a field it does not know."""
    recorded, address = json.loads(path.read_text()), f"127.0.0.1:{free_port()}"
    processes.start("learner", f"--bind={address}", "--run-dir=run", *flags(**recorded["settings"]))
    wait_for_status(address, bool)
    with Client.find(address) as client, zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        run_id = client.call(client.actors.Join, ParseDict(recorded["join"], control.JoinRequest()), 60).run_id
        request = ParseDict(recorded["admit"] | {"runId": run_id}, control.AdmitRequest())
        admission = client.call(client.actors.Admit, request, 60)
        assert json.loads(admission.layout_json) == recorded["layout"]
        assert admission.env_settings == recorded["env_settings"]
        info = snapshot_info(client.snapshot().data)
        assert (info.keys(), info["policy"]) == (recorded["snapshot"].keys(), recorded["snapshot"]["policy"])

        socket.linger, socket.rcvtimeo = 0, 60_000
        socket.connect(f"tcp://127.0.0.1:{admission.data_port}")
        for sequence, frames in enumerate(recorded["chunks"], 1):
            socket.send_multipart([base64.b64decode(frame) for frame in frames])
            while data.Reply.FromString(socket.recv()).acknowledged < sequence:
                pass
        status = client.status()
    assert (status.env_steps, status.refused_chunks) == (recorded["env_steps"], 0)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "algo"), [("CartPole-v1", "ppo"), ("Pendulum-v1", "sac"), ("CartPole-v1", "dreamer")])
def test_the_releases_own_actor_and_follower_see_a_run_through(env, algo, processes, tmp_path, monkeypatch):
    """It takes the release's code from the repository's history."""
    subprocess.run(["git", "-C", ROOT, "archive", "--output", tmp_path / "old.tar", RELEASE], check=True)
    with tarfile.open("old.tar") as archive:
        archive.extractall("old", filter="data")
    address, settings = f"127.0.0.1:{free_port()}", small(algo, steps="1e9", eval_every_steps=200)
    learner = processes.start(
        "learner", env, f"--algo={algo}", f"--bind={address}", "--run-dir=run", *flags(**settings)
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "old"))
    processes.start("actor", "--learner", address)
    wait_for_status(address, lambda status: status.updates and status.HasField("eval_return"))
    follow = f"import greenroom; print(greenroom.__file__, greenroom.follow({address!r}).env_steps)"
    source, steps = subprocess.check_output([sys.executable, "-c", follow], text=True).split()
    assert source.startswith(str(tmp_path / "old"))
    assert wait_until(lambda: greenroom.load(address, "last").env_steps > int(steps) > 0)
    learner.process.terminate()
    learner.ends_with(143)
    assert greenroom.Run("run").summary["refused_chunks"] == 0
