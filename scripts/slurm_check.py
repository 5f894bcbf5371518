"""Start a one-node Slurm on loopback, and check that a sweep survives pre-emption and its time limit.

It needs root, Debian's slurm-wlm and munge, and the `slurm` extra. It takes about five minutes.

    python scripts/slurm_check.py
"""

import os
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import idsprites_nb as ids

CONFIG = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={root}/munge.socket,cred_expire=5
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=2,bf_interval=2,batch_sched_delay=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Slow(ids.strategies.Replay):
    def after_task(self, task):
        super().after_task(task)
        time.sleep(2 * ("SLURM_JOB_ID" in os.environ))


class Broken(ids.strategies.Naive):
    def loss(self, batch):
        raise KeyError("on purpose")


def start_slurm(root: Path, stack: ExitStack) -> None:
    (root / "munge.key").write_bytes(secrets.token_bytes(128))
    (root / "munge.key").chmod(0o600)
    (root / "slurm.conf").write_text(CONFIG.format(root=root, host=socket.gethostname().split(".")[0]))
    os.environ["SLURM_CONF"] = str(root / "slurm.conf")
    files = [f"--{name}-file={root}/munge.{name}" for name in ("key", "pid", "seed")]
    for command in (
        ["munged", "-F", "-f", f"--socket={root}/munge.socket", *files],
        ["slurmctld", "-D"],
        ["slurmd", "-D"],
    ):
        log = stack.enter_context((root / f"{command[0]}.log").open("w"))
        stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).terminate)
        time.sleep(2)
    stack.callback(subprocess.run, ["scancel", "--me"])
    if "idle" not in subprocess.run(["sinfo"], capture_output=True, text=True).stdout:
        raise SystemExit("Slurm did not start:\n" + "\n".join(log.read_text()[-1500:] for log in root.glob("*.log")))


def preempt_after(path: Path) -> None:
    while not path.exists():
        time.sleep(0.5)
    subprocess.run(
        ["sbatch", "--partition=high", "--cpus-per-task=2", "--output=/dev/null", "--wrap=sleep 1"], check=True
    )


with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
    root = Path(scratch)
    start_slurm(root, stack)
    threading.Thread(target=preempt_after, args=[root / "sweep/slow/seed-0/tasks/000003.npz"], daemon=True).start()
    common = {"benchmark": ids.toys.benchmark(tasks=40), "backbone": ids.toys.backbone, "progress": False}
    slurm = {"time": 2, "signal_delay_s": 60, "cpus_per_task": 1, "setup": ["export OMP_NUM_THREADS=1"]}
    slurm_table = ids.sweep(strategies=[Slow, Broken], folder=root / "sweep", slurm=slurm, **common)
    local_table = ids.sweep(strategies=[Slow, "naive"], folder=root / "local", workers=os.cpu_count(), **common)

    events = (root / "slurmctld.log").read_text()
    logs = "".join(log.read_text() for log in (root / "sweep/slurm").glob("*_log.out"))
    print(*(line for line in (events + logs).splitlines() if "requeue" in line.lower() or "timed" in line), sep="\n")
    assert "preempted" in events and "this job is timed-out" in logs
    assert "on purpose" in slurm_table.query("name == 'broken'").error.iloc[0]
    assert list(slurm_table.query("name == 'slow'").loss) == list(local_table.query("name == 'slow'").loss)
    print("Pre-empted, out of time, requeued, and equal to an unbroken run.")
