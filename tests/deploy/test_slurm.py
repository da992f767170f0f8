"""The sbatch script under a real Slurm, on one node in a network namespace of its own."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

import greenroom
from support.processes import ROOT, flags, wait_until
from support.rig import small
from support.shell import daemon, namespace, run

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(900)]

CONFIG = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost CPUs=8 RealMemory=32000
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


@pytest.fixture(scope="module")
def slurm():
    with tempfile.TemporaryDirectory() as name, namespace("localhost") as inside:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(64))
        run(*inside, "ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or Slurm resolves no name
        inside = [
            *inside,
            "env",
            f"SLURM_CONF={folder}/slurm.conf",
            f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}",
        ]
        munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        with daemon(
            folder / "munged.log", "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge
        ):
            wait_until((folder / "munge.socket").exists)
            with (
                daemon(folder / "ctld.log", *inside, "slurmctld", "-D"),
                daemon(folder / "d.log", *inside, "slurmd", "-D"),
            ):
                wait_until(lambda: "idle" in run(*inside, "sinfo", check=False))
                yield lambda *command: run(*inside, *command).strip()
                run(*inside, "scancel", "--partition=usual")
                wait_until(lambda: not run(*inside, "squeue", "--noheader"))


def submit(slurm, tasks, *arguments):
    return slurm("sbatch", "--parsable", f"--ntasks={tasks}", ROOT / "deploy/slurm/greenroom.sbatch", *arguments)


def log(job):
    return path.read_text() if (path := Path(f"slurm-{job}.out")).exists() else ""


def field(slurm, job, name):
    return slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}")


def test_a_run_gets_more_actors_is_requeued_and_shares_its_node(slurm, tmp_path):
    def saved_steps():
        summary = greenroom.Run(tmp_path / "my run").summary
        assert summary["status"] == "interrupted"
        return summary["env_steps"]

    settings = flags(**small("dqn", steps="1e9", eval_every_steps=500))
    job = submit(slurm, 3, "my run", "CartPole-v1", "--algo=dqn", *settings)
    neighbour = submit(slurm, 2, "other", "Pendulum-v1", "--algo=sac", *flags(**small("sac", steps=2000)))
    more = submit(slurm, 1, "my run")
    wait_until(lambda: log(job).count("Joined run") == 2 and "Joined run" in log(more))
    wait_until(lambda: field(slurm, neighbour, "State") == "COMPLETED")
    assert greenroom.Run(tmp_path / "other").summary["status"] == "finished"

    slurm("scancel", "--signal=TERM", job)  # what --signal sends before the time limit
    wait_until(lambda: "is requeued" in log(job))
    steps = saved_steps()
    wait_until(lambda: f"Resumed at {steps:,} steps" in log(job))
    wait_until(lambda: "3 live" in slurm("greenroom", "status", "my run", "--credentials=my run/keys/reader.json"))

    slurm("srun", "--partition=urgent", "--ntasks=8", "--mem=1G", "true")  # which pre-empts both jobs
    assert saved_steps() > steps
    steps = saved_steps()
    wait_until(lambda: f"Resumed at {steps:,} steps" in log(job) and log(more).count("Joined run") == 2)
    assert field(slurm, job, "RestartCnt") == "2"

    slurm("scancel", job, more)
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert field(slurm, job, "State") == "CANCELLED"
    assert saved_steps() >= steps
