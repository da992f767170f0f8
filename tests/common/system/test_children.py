"""A child and everything that it has started end with its parent."""

import psutil
import pytest

from support.processes import is_alive, wait_until

CHILD = """
import os, pathlib, subprocess, time
sleep = ["sleep", "999"]
pids = [os.getpid(), subprocess.Popen(sleep).pid, subprocess.Popen(sleep, start_new_session=True, env={}).pid]
for options in ({"start_new_session": True}, {"env": {}}):  # orphans, as a daemon is
    pids += [int(subprocess.check_output("sleep 999 >/dev/null & echo $!", shell=True, **options))]
pathlib.Path("new").write_text(" ".join(map(str, pids)))
os.rename("new", "pids")
time.sleep(999)
"""
PARENT = """
import os, time
from greenroom.common.system.children import Child
bystander = Child("timeit", "import time; time.sleep(999)")
child = Child("spawner", start_new_session=True)
while not os.path.exists("end"):
    time.sleep(0.01)
child.end_group()
print("the other child has status", bystander.poll())
"""


@pytest.mark.parametrize("ending", ["the parent is killed", "the parent ends it"])
def test_a_frozen_child_and_all_its_descendants_end(ending, processes, tmp_path):
    (tmp_path / "spawner.py").write_text(CHILD)
    parent = processes.python("-c", PARENT)
    wait_until((tmp_path / "pids").exists)
    family = [psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split()]
    everyone = family + parent.children()
    family[0].suspend()
    if ending == "the parent is killed":
        parent.process.kill()
    else:
        (tmp_path / "end").touch()
        assert "the other child has status None" in parent.ends_with(0).stdout
    wait_until(lambda: not any(map(is_alive, everyone)), 30)
