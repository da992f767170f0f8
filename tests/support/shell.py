"""Running other people's programs, and network namespaces to run them in."""

import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path


def run(*command, check=True, **options):
    """Returns its output; with `check=False`, its errors too."""
    assert shutil.which(str(command[0])), f"{command[0]} is not on PATH: see docs/development.md"
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0 or not check, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout if check else done.stdout + done.stderr


@contextmanager
def daemon(log, *command, **options):
    with Path(log).open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def namespace(hostname):
    """A host with no way out. Gives the words that make a command run in it. It needs root."""
    with daemon("/dev/null", "unshare", "--net", "--uts", "sleep", "infinity") as holder:
        while Path(f"/proc/{holder.pid}/comm").read_text() != "sleep\n":
            assert holder.poll() is None, "making a namespace needs root"
            time.sleep(0.01)
        inside = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
        run(*inside, "ip", "link", "set", "lo", "up")
        run(*inside, "hostname", hostname)
        yield inside
