"""Real `greenroom` processes, and waiting for things with a deadline."""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from greenroom import RunError
from greenroom.common.rpc.client import Client

ROOT = Path(__file__).parents[2]
DEADLINE_SECONDS = 120


def wait_until(condition, seconds=DEADLINE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was not met in time"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def status_of(learner, credentials=None):
    """None while no learner answers."""
    with suppress(RunError), Client.find(str(learner), credentials) as client:
        return client.status()
    return None


def wait_for_status(learner, condition, credentials=None):
    return wait_until(lambda: (status := status_of(learner, credentials)) and condition(status) and status)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def flags(**settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


class Command:
    def __init__(self, arguments, folder, number):
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=out, stderr=err, cwd=folder)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def ends_with(self, status):
        assert self.process.wait(DEADLINE_SECONDS) == status, self.stdout + self.stderr
        return self


class Processes:
    def __init__(self, folder):
        self._folder, self._commands = folder, []

    def python(self, *arguments):
        self._commands.append(Command(arguments, self._folder, len(self._commands)))
        return self._commands[-1]

    def start(self, *arguments):
        return self.python("-m", "greenroom", *arguments)

    def close(self):
        for command in self._commands:
            if command.process.poll() is None:
                for process in [*command.children(), command.process]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                command.process.wait()
