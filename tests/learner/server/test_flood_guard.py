import socket
from contextlib import suppress

import psutil
import pytest
import zmq

from support.envs import Sampled
from support.light_actor import LightActor
from support.processes import Client, flags, wait_for_status, wait_until
from support.rig import small

GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
READY = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
GIGABYTE = 1 << 30


@pytest.mark.slow
def test_a_message_of_endless_frames_is_cut_off_and_other_actors_go_on(processes):
    """ZMQ would not send an unfinished message, so this speaks its wire protocol, ZMTP 3."""
    settings = flags(**small("dqn", steps="1e9"))
    learner = processes.start("learner", "made-up", "--algo=dqn", "--bind=127.0.0.1:0", "--run-dir=run", *settings)
    wait_for_status("run", bool)
    with Client.find("run") as client:
        actor = LightActor(client, Sampled())
        wait_until(lambda: actor.turn(0.05) and client.status().updates)
        address, memory = ("127.0.0.1", actor.admission.data_port), psutil.Process(learner.process.pid).memory_info
        usual_bytes = memory().rss
        for refused, frame in enumerate([b"\x01\x00", b"\x03" + (50_000).to_bytes(8) + bytes(50_000)], 1):
            with socket.create_connection(address, 60) as flood, suppress(ConnectionError):
                flood.sendall(GREETING + bytes([4, len(READY)]) + READY)
                answer = b""
                while b"ROUTER" not in answer:
                    answer += flood.recv(1024) or pytest.fail("the handshake was refused")
                while memory().rss < usual_bytes + 2 * GIGABYTE:
                    flood.sendall(frame * (100_000 // len(frame)))
                pytest.fail("the learner kept taking frames")
            wait_for_status("run", lambda status, count=refused: status.refused_chunks == count)

        with zmq.Context() as context, context.socket(zmq.DEALER) as finite:
            finite.connect("tcp://{}:{}".format(*address))
            finite.send_multipart([b"no header", *[b""] * 5000])
            wait_for_status("run", lambda status: status.refused_chunks == 3)
        steps = actor.steps_acknowledged
        wait_until(lambda: actor.turn(0.05) and actor.steps_acknowledged > steps + 100)
        actor.leave()
