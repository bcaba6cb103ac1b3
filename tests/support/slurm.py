"""A throwaway Slurm of two nodes, without accounting, from the programs on the PATH.

It has namespaces of its own. Its network has only loopback, so nothing outside can reach it, and
its nodes can reach nothing, like a site's. When its first process ends, all the others do.
"""

import os
import secrets
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.servers import program
from tests.support.stack import eventually

NODES = ("node1", "node2")
CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")

CONFIG = """\
ClusterName=throwaway
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=4000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=2
JobAcctGatherParams=OverMemoryKill
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
MessageTimeout=60
MinJobAge={memory_seconds}
KillWait=5
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=32000 Gres=gpu:a100:2
NodeName=node1 Port=7001
NodeName=node2 Port=7002
PartitionName=DEFAULT Nodes=ALL
PartitionName=day MaxTime=24:00:00 Default=YES
PartitionName=hour MaxTime=1:00:00 MaxNodes=1
PartitionName=minute MaxTime=1
PartitionName=unlisted MaxTime=2-12:00:00 Hidden=YES
PartitionName=urgent PriorityTier=2
"""

# Slurm resolves no name on a machine whose only address is 127.0.0.1.
START = """\
set -e
hostname login
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount --bind hosts /etc/hosts
munged --foreground --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \\
    --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed" &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N node1 &
slurmd -D -N node2 &
wait -n
"""


class Slurm:
    def __init__(self, folder):
        self.folder, self.programs = folder, folder / "bin"
        self.path = f"{self.programs}{os.pathsep}{os.environ['PATH']}"

    def configure(self, memory_seconds=3600):
        """`memory_seconds` is how long the controller remembers a job that has ended."""
        config = CONFIG.format(folder=self.folder, memory_seconds=memory_seconds)
        (self.folder / "slurm.conf").write_text(config)

    def run(self, name, *arguments, **options):
        command = [self.programs / name, *map(str, arguments)]
        return subprocess.check_output(command, text=True, cwd=self.folder, **options).strip()

    def jobs(self, name, fields="%T"):
        """A line for each job of this name that Slurm remembers, oldest first."""
        which = ("--all", "--states=all", f"--name={name}", "--sort=i")
        return self.run("squeue", "--noheader", *which, f"--format={fields}").splitlines()

    def is_idle(self):
        states = self.run("sinfo", "--noheader", "--Node", "--partition=day", "--format=%T")
        return states.split() == ["idle"] * len(NODES)

    def occupy(self, *options):
        """Submit a job that takes both nodes whole, and return its id once it runs."""
        whole = ("--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=sleep infinity")
        job = self.run("sbatch", "--parsable", *whole, *options)
        eventually(lambda: self.run("squeue", "-h", "-j", job, "-o", "%T") == "RUNNING", 300)
        return job

    def reach_time_limit(self, job):
        """Bring the job's limit forward. The controller looks at limits every half minute."""
        self.run("scontrol", "update", f"JobId={job}", "EndTime=now+5")

    def empty(self):
        if jobs := self.run("squeue", "--all", "--noheader", "--format=%A").split():
            self.run("scancel", *jobs)
        eventually(self.is_idle, 300)


@contextmanager
def throwaway_slurm():
    if os.geteuid():
        pytest.fail("This suite needs root, for slurmd and its namespaces.", pytrace=False)
    for name in ("munged", "slurmctld", "slurmd", "srun", "ip"):
        program(name)
    # Not in pytest's folders: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:
        slurm = Slurm(folder := Path(name))
        _write_files(slurm)
        namespaces = ("--net", "--uts", "--mount", "--pid", "--mount-proc", "--kill-child")
        with (folder / "log").open("w") as log:
            keeper = subprocess.Popen(
                [program("unshare"), *namespaces, "bash", "-c", START],
                cwd=folder,
                env={"PATH": os.environ["PATH"], "SLURM_CONF": str(folder / "slurm.conf")},
                stdout=log,
                stderr=log,
            )
        try:
            eventually(lambda: keeper.poll() is not None or (folder / "slurmctld.pid").exists())
            assert keeper.poll() is None, (folder / "log").read_text()
            _write_clients(slurm, keeper.pid)
            eventually(slurm.is_idle)
            yield slurm
        finally:
            if keeper.poll() is None:
                for first in psutil.Process(keeper.pid).children():
                    first.kill()
            keeper.wait(60)


def _write_files(slurm):
    folder = slurm.folder
    folder.chmod(0o755)  # A test may look at the queue as a user who is no administrator.
    slurm.configure()
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    (folder / "hosts").write_text(f"127.0.0.1 localhost login {' '.join(NODES)}\n")
    # Slurm hands out any device as a GPU. No job can use these.
    (folder / "gres.conf").write_text("Name=gpu Type=a100 File=/dev/zero,/dev/full\n")
    for name in ("state", "bin", *NODES):
        (folder / name).mkdir()


def _write_clients(slurm, pid):
    """Write, for each of Slurm's commands, one of the same name that runs it in Slurm's network.

    With a user's id in AS_USER, they run as that user.
    """
    config = shlex.quote(str(slurm.folder / "slurm.conf"))
    for name in CLIENTS:
        real = shlex.quote(program(name))
        command = shlex.join([program("nsenter"), f"--net=/proc/{pid}/ns/net"])
        script = f"""\
#!/bin/sh
export SLURM_CONF={config}
[ -z "$SLURM_JOB_ID" ] || exec {real} "$@"  # A job is there already.
exec {command} ${{AS_USER:+--setuid=$AS_USER --setgid=$AS_USER}} {real} "$@"
"""
        (slurm.programs / name).write_text(script)
        (slurm.programs / name).chmod(0o755)
