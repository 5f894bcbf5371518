"""Workers, Slurm and file locks. Slurm's commands are scripts that the tests write."""

import errno
import fcntl
import os
import pickle
import subprocess
import sys
import tracemalloc

import pytest
import submitit
import torch
from torch.utils.data import TensorDataset

import idsprites_nb as ids
from idsprites_nb.runs import local_executor, slurm_executor, sweep
from idsprites_nb.storage import writer


def test_workers_are_spread_over_gpus_or_cores(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    assert local_executor.assign_workers("cuda", None, 20) == (["cuda:0", "cuda:1", "cuda:2"], 1)
    assert local_executor.assign_workers("cuda:1", 2, 20)[0] == ["cuda:1"] * 2
    assert local_executor.assign_workers("cpu", None, 20)[0] == ["cpu"] * 8
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert local_executor.assign_workers("cpu", None, 2) == (["cpu"] * 2, 4)


def test_a_worker_keeps_the_thread_limit_and_applies_it_to_blas(tmp_path):
    class Reporting(ids.strategies.Naive):
        def before_task(self, task):
            raise RuntimeError(torch.get_num_threads(), os.environ["OPENBLAS_NUM_THREADS"])

    table = ids.sweep(ids.toys.benchmark(), Reporting, folder=tmp_path, progress=False, backbone=ids.toys.backbone)
    assert table.error[0] == "RuntimeError: (1, '1')"


def test_a_large_sweep_shares_its_dataset(tmp_path, monkeypatch):
    def create_dataset(row_count):
        return TensorDataset(torch.rand(row_count, 1, 2, 2), torch.arange(row_count) % 10)

    benchmark = ids.Benchmark.from_datasets(create_dataset(200_000), create_dataset(100))
    monkeypatch.setattr(sweep, "run_locally", lambda jobs, *_: ((job, None) for job in jobs))
    tracemalloc.start()
    try:
        ids.sweep(benchmark, "naive", seeds=50, folder=tmp_path, progress=False, backbone=torch.nn.Flatten)
        assert tracemalloc.get_traced_memory()[1] < 25e6  # one table of rows per run would be 80 MB
    finally:
        tracemalloc.stop()


SBATCH = """
import pathlib, sys
log = pathlib.Path(__file__).with_name("submitted")
log.open("a").write(pathlib.Path(sys.argv[-1]).read_text() + "\\0")
print("Submitted batch job", 100 + log.read_text().count("\\0"))
"""
STATES = "print('JobID|State|NodeList', '101_0|SUSPENDED|a', '101_1|CONFIGURING|a', '102|PENDING|a', sep='\\n')"


def test_slurm_jobs_are_split_awaited_and_not_submitted_twice(tmp_path, monkeypatch):
    commands = {"sbatch": SBATCH, "sacct": STATES, "squeue": "print('101_0 101_1 102')", "srun": ""}
    for name, source in commands.items():
        (tmp_path / name).write_text(f"#!{sys.executable}\n{source}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm_executor, "MAX_ARRAY_SIZE", 2)
    monkeypatch.setattr(submitit.SlurmJob, "exception", lambda job: pytest.fail(f"{job} has not ended"))
    polls = []

    def interrupt_third_poll(seconds):
        polls.append(seconds)
        if polls.count(2) % 3 == 0 and seconds == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(slurm_executor.time, "sleep", interrupt_third_poll)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            ids.sweep(ids.toys.benchmark(), "moments", seeds=3, folder=tmp_path / "sweep", slurm={"time": "04:00:00"})
    scripts = (tmp_path / "submitted").read_text().split("\0")[:-1]
    assert len(scripts) == 2 and all("--time=240\n" in script for script in scripts)
    submissions = list((tmp_path / "sweep" / "slurm").glob("*_submitted.pkl"))
    assert len(submissions) == 3 and all(path.stat().st_size < 1000 for path in submissions)
    pickle.loads(submissions[0].read_bytes()).result()
    assert ids.summary(tmp_path / "sweep")[["seeds", "unfinished"]].to_numpy().tolist() == [[1, 2]]


def test_a_dead_holders_marker_does_not_block_without_flock(tmp_path, monkeypatch):
    def refuse_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse_flock)
    monkeypatch.setattr(writer, "LEASE_SECONDS", 1.0)
    with writer.RunWriter(tmp_path).hold_lock():
        marker = (tmp_path / ".lease").read_bytes()
    (tmp_path / ".lease").write_bytes(marker)
    assert ids.toys.run("naive", tmp_path).step().done == 1


def test_drawing_needs_no_writable_cache_directory():
    code = "import numba.core.caching as c; c.CacheImpl._locator_classes = []; import idsprites_nb as ids"
    subprocess.run([sys.executable, "-c", f"{code}; ids.render(ids.sample_shapes(1))"], check=True)
