"""Who gets in."""

import json
import stat

import pytest
import zmq

import greenroom
from greenroom import UsageError
from greenroom.common.rpc.addresses import find_learner
from greenroom.common.rpc.client import Client
from greenroom.common.rpc.credentials import VARIABLE, Credentials, given_credentials, read_credentials
from greenroom.launch.credentials import write_credentials
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data
from support.envs import Sampled
from support.light_actor import LightActor
from support.processes import Processes, flags, wait_for_status, wait_until
from support.rig import small


class Guarded:
    def __init__(self, folder, processes):
        self.folder = folder
        processes.start("credentials", "keys").ends_with(0)
        write_credentials(folder / "other")
        arguments = ["--bind", "127.0.0.1:0", "--credentials", "keys/learner.json", "--run-dir", "run", "--algo", "dqn"]
        self.command = processes.start("learner", "made-up", *arguments, *flags(**small("dqn", steps="1e9")))
        self.address = str(wait_until(lambda: find_learner(str(folder / "run"))))
        self.actor = LightActor(self.client("keys/actor.json"), Sampled())

    def client(self, name):
        return Client.find(self.address, name and read_credentials(self.folder / name))


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    processes = Processes(folder)
    try:
        learner = Guarded(folder, processes)
        yield learner
        learner.actor.leave()
    finally:
        processes.close()


def test_credentials_are_readable_by_their_owner_alone_and_are_never_replaced(tmp_path):
    paths = list(write_credentials(tmp_path / "keys"))
    before = [path.read_text() for path in paths]
    paths[1].unlink()
    assert list(write_credentials(tmp_path / "keys").values()) == [False, True, False]
    assert [path.read_text() for path in paths] == before
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    learner = read_credentials(paths[0])
    assert "PRIVATE" not in before[1] + before[2]
    assert learner.token not in before[2] + repr(learner)


def test_a_credentials_file_reads_the_same_with_a_bom_and_crlf_and_a_broken_one_is_not_quoted(tmp_path, monkeypatch):
    path = next(iter(write_credentials(tmp_path / "mes clés")))
    clean, text = read_credentials(path), path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.setenv(VARIABLE, str(path))
    assert given_credentials(None) == clean
    path.write_text(text[:-9])
    with pytest.raises(UsageError, match="not a credentials file") as caught:
        given_credentials(None)
    assert clean.token not in str(caught.value)


@pytest.mark.parametrize(("file", "message"), [(None, "needs credentials"), ("other/actor.json", "other credentials")])
@pytest.mark.parametrize("command", [["actor", "--learner"], ["status"]], ids=["actor", "status"])
def test_a_wrong_or_missing_credential_fails_and_says_so(guarded, processes, command, file, message):
    shown = ["--credentials", guarded.folder / file] if file else []
    assert message in processes.start(*command, guarded.address, *shown).ends_with(2).stderr


def test_the_right_certificate_with_a_wrong_token_gets_nothing(guarded):
    certificate = read_credentials(guarded.folder / "keys/actor.json").certificate
    with Client.find(guarded.address, Credentials(role="actor", token="x" * 43, certificate=certificate)) as client:
        for call in (
            client.status,
            client.snapshot,
            lambda: client.call(client.run.WaitForEnd, control.StatusRequest()),
        ):
            with pytest.raises(UsageError, match="wrong credentials"):
                call()
        assert (
            client.call(client.run.WatchSnapshots, control.WatchRequest()).exception().code().name == "UNAUTHENTICATED"
        )


def test_read_only_credentials_can_watch_and_do_nothing_else(guarded):
    with guarded.client("keys/reader.json") as reader:
        for method, request in [
            (reader.actors.Join, control.JoinRequest(protocol_version=1)),
            (reader.actors.Admit, guarded.actor.request),
            (reader.actors.Leave, control.LeaveRequest(actor_id=guarded.actor.id, error="stop the run")),
        ]:
            with pytest.raises(UsageError, match="read-only"):
                reader.call(method, request)
        assert reader.status().status in ("waiting", "training")
    assert greenroom.load(guarded.address, credentials=guarded.folder / "keys/reader.json").version > 0


def test_the_data_socket_hears_only_the_key_from_the_handshake(guarded):
    admission = guarded.actor.admission
    keys = [None, zmq.curve_keypair(), (admission.curve.client_public, admission.curve.client_secret)]
    with zmq.Context() as context:
        sockets = [context.socket(zmq.DEALER) for _ in keys]
        for socket, pair in zip(sockets, keys, strict=True):
            socket.linger = 0
            if pair:
                socket.curve_serverkey, (socket.curve_publickey, socket.curve_secretkey) = (
                    admission.curve.server_public,
                    pair,
                )
            socket.connect(f"tcp://127.0.0.1:{admission.data_port}")
            socket.send(data.Header(actor_id="stranger").SerializeToString(), zmq.NOBLOCK)
        heard = [bool(socket.poll(wait)) for socket, wait in zip(sockets[::-1], (60_000, 500, 0), strict=True)]
        for socket in sockets:
            socket.close()
    assert heard == [True, False, False]


def test_secrets_are_in_no_log_or_file_and_an_actors_text_stays_text(guarded):
    client, actor = guarded.actor.client, guarded.actor
    wait_until(lambda: actor.turn(0.05) and actor.steps_acknowledged > 100)
    client.call(client.actors.Leave, control.LeaveRequest(actor_id="nobody", error="\x1b[2J[bold]../../x"))
    wait_until(lambda: "?[2J[bold]../../x" in guarded.command.stdout)
    learner = json.loads((guarded.folder / "keys/learner.json").read_text())
    secrets = [
        learner["token"],
        learner["reader_token"],
        learner["private_key"][40:80],
        actor.admission.curve.client_secret.decode(),
    ]
    saved = b"".join(path.read_bytes() for path in (guarded.folder / "run").glob("*.*"))
    shown = guarded.command.stdout + guarded.command.stderr + str(client.status()) + saved.decode(errors="replace")
    assert not [secret for secret in secrets if secret in shown]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"envs": 5000}, "room for 4,096"),
        ({"spaces_json": "[" * 100_000}, "malformed"),
        ({"actor_id": "x" * 99}, "1 to 64"),
    ],
    ids=["envs", "deep spaces", "long id"],
)
def test_an_admission_past_a_limit_is_refused(guarded, change, message):
    client, usual = guarded.actor.client, guarded.actor.request
    fields = {"actor_id": "other", "run_id": usual.run_id, "spaces_json": usual.spaces_json} | change
    with pytest.raises(UsageError, match=message):
        client.call(client.actors.Admit, control.AdmitRequest(**fields))


def test_train_keeps_a_token_in_its_folder_and_turns_away_those_without_it(processes, tmp_path):
    write_credentials(tmp_path / "keys")
    train = processes.start("train", "CartPole-v1", "--steps", "1e9", "--run-dir", "run")
    wait_for_status("run", lambda status: status.updates)
    assert stat.S_IMODE((tmp_path / "run/token.json").stat().st_mode) == 0o600
    for credentials, message in (
        (None, "Name its run folder"),
        (given_credentials("keys/actor.json"), "does not use credentials"),
    ):
        with Client(find_learner("run"), credentials) as client, pytest.raises(UsageError, match=message):
            client.status()
    with pytest.raises(UsageError, match="Another learner is running"):
        greenroom.train("CartPole-v1", run_dir="run", resume=True, actors=0)
    train.process.terminate()
    train.ends_with(143)
    assert not (tmp_path / "run/token.json").exists()
