"""Run folders under real processes, real kills and a disk that refuses writes."""

import collections
import copy
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import create_small_strategy, get_results, get_weights, read_files

import idsprites_nb as ids
from idsprites_nb import FolderError

TESTS = Path(__file__).parent

# Each attempt is a fork that SIGKILLs itself just before its n-th rename or removal of a file.
KILL_AT_EACH_WRITE = """
import itertools, os, signal, sys
from conftest import ids, create_small_strategy
ids.toys.run("iterative").step()
for name in ids.strategies.STRATEGIES:
    for limit in itertools.count(1):
        if not os.fork():
            count = itertools.count(1)
            sys.addaudithook(lambda event, _: event in ("os.rename", "os.remove") and next(count) == limit
                             and os.kill(os.getpid(), signal.SIGKILL))
            ids.toys.run(create_small_strategy(name), f"{sys.argv[1]}/{name}").fit(progress=False)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status != -signal.SIGKILL:
            assert status == 0 and limit > 8, (name, status, limit)
            break
"""


def start_python(code, *args):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, args)], cwd=TESTS)


def wait_for_file(path, process):
    while not path.exists():
        assert process.poll() is None
        time.sleep(0.005)


@pytest.fixture(scope="module")
def killed_runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("killed")
    assert start_python(KILL_AT_EACH_WRITE, root).wait() == 0
    return root


def test_killed_around_every_write_equals_unbroken(killed_runs, name):
    resumed = ids.toys.run(create_small_strategy(name), killed_runs / name)
    unbroken = ids.toys.run(create_small_strategy(name)).fit(progress=False)
    assert get_results(resumed) == get_results(unbroken) and get_weights(resumed) == get_weights(unbroken)
    assert [path.name for path in (killed_runs / name / "states").iterdir()] == ["000002.pt"]
    pd.testing.assert_frame_equal(
        pd.read_csv(killed_runs / name / "metrics.csv"), resumed.metrics.iloc[:, :-1], check_dtype=False
    )


def test_the_command_survives_kill_and_ctrl_c_and_holds_the_lock(tmp_path):
    flags = "run --strategy replay --size 16 --tasks 6 --epochs 1 --epoch-size 256 --quiet --out"
    command = [sys.executable, "-m", "idsprites_nb", *flags.split(), tmp_path]
    benchmark = {"size": 16, "tasks": 6}
    benchmark = ids.Benchmark.preset("quick", epochs=1, epoch_size=256, **benchmark)
    for task, stop, status in ((0, signal.SIGKILL, -9), (2, signal.SIGINT, 130)):
        process = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_for_file(tmp_path / "tasks" / f"{task:06}.npz", process)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(FolderError, match="being written by another process"):
            ids.Run(benchmark, "replay", folder=tmp_path)
        watcher = ids.Run.load(tmp_path)
        process.send_signal(stop)
        process.send_signal(signal.SIGCONT)
        assert process.wait() == status and watcher.done > task
    subprocess.run(command, check=True)
    watcher.refresh()
    unbroken = ids.Run(benchmark, "replay").fit(progress=False)
    assert get_results(watcher) == get_results(unbroken) and get_weights(watcher) == get_weights(unbroken)


@pytest.mark.parametrize("update_index", [5, 13])
def test_an_interrupt_leaves_no_trace(name, update_index):
    run = ids.toys.run(create_small_strategy(name)).step()
    update_indices = iter(range(10**6))

    def interrupt(progress):
        if next(update_indices) == (1 if name in ("moments", "ncm", "slda", "ranpac") else update_index):
            raise KeyboardInterrupt

    run.watchers.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        run.fit(progress=False)
    assert run.done == 1
    assert get_results(run.fit(progress=False)) == get_results(
        ids.toys.run(create_small_strategy(name)).fit(progress=False)
    )


def test_a_disk_that_refuses_writes_loses_only_the_task_in_progress(tmp_path):
    run = ids.toys.run("replay", tmp_path).step()
    before = read_files(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Could not save .*000001\.pt"):
            run.step()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not save" in ids.Results.open(tmp_path).error
    (tmp_path / "failure.txt").unlink()
    assert read_files(tmp_path) == before and not list(tmp_path.rglob("*.partial")) and run.done == 1
    assert get_results(run.fit(progress=False)) == get_results(ids.toys.run("replay").fit(progress=False))


@pytest.mark.parametrize("schedule", ["task", "steps"])
def test_a_finished_run_extends_to_equal_a_longer_one(name, schedule, tmp_path):
    ids.toys.run(create_small_strategy(name), tmp_path, tasks=2, schedule=schedule, test_cap=40).fit(progress=False)
    longer, unbroken = (
        ids.toys.run(create_small_strategy(name), f, tasks=4, schedule=schedule, test_cap=40) for f in (tmp_path, None)
    )
    assert longer.done == 2
    assert get_results(longer.fit(progress=False)) == get_results(unbroken.fit(progress=False))
    assert ids.Results.open(tmp_path).tasks == 4


def edit_header(folder, **changes):
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | changes))


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("corrupt_directory", "message"),
    [
        (lambda f: edit_header(f, idsprites_nb_format=3), "format 3, newer"),
        (lambda f: edit_header(f, config={}), "damaged.*run.json"),
        (lambda f: (f / "run.json").write_text("{"), "damaged.*run.json"),
        (lambda f: (f / "run.json").unlink(), "no run.json but holds"),
        (lambda f: (f / "tasks/000000.npz").unlink(), "damaged.*000000.npz is missing"),
        (lambda f: (f / "tasks/000001.npz").unlink(), "damaged"),
        (lambda f: (f / "tasks/000001.npz").write_bytes(b""), "damaged.*000001.npz"),
        (lambda f: (f / "states/000001.pt").unlink(), "damaged.*000001.pt"),
        (lambda f: flip_byte(f / "states/000001.pt"), "damaged.*000001.pt"),
    ],
)
def test_corrupt_directory_is_refused_and_unchanged(corrupt_directory, message, tmp_path):
    ids.toys.run("naive", tmp_path).step().step()
    corrupt_directory(tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(FolderError, match=message):
        ids.toys.run("naive", tmp_path).fit()
    assert read_files(tmp_path) == before


def test_another_configuration_is_refused_by_field(tmp_path):
    ids.toys.run(create_small_strategy("replay"), tmp_path).step().step()
    before = read_files(tmp_path)
    with pytest.raises(
        FolderError, match=r"benchmark\.size: saved=12, requested=14.*buffer_size: saved=40, requested=41"
    ):
        ids.toys.run(create_small_strategy("replay", buffer_size=41), tmp_path, size=14)
    with pytest.raises(FolderError, match=r"tasks: finished=2, requested=1"):
        ids.toys.run(create_small_strategy("replay"), tmp_path, tasks=1)
    with pytest.raises(FolderError, match=r"own\.backbone"):
        ids.Run.load(tmp_path, backbone=torch.nn.Flatten)
    assert read_files(tmp_path) == before


def test_loading_runs_no_pickled_code_and_ignores_the_export(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    run = ids.toys.run("naive", tmp_path).step()
    (tmp_path / "metrics.csv").write_text("task;accuracy\n0;nonsense")
    assert get_results(ids.toys.run("naive", tmp_path)) == get_results(run)
    torch.save(Marker(), tmp_path / "states/000000.pt")
    with pytest.raises(FolderError, match="damaged"):
        ids.toys.run("naive", tmp_path)
    assert not (tmp_path / "ran").exists()


class Mine(ids.strategies.Naive):
    def __init__(self, weight=0.5, diverges_at=None):
        self.weight = weight
        self.diverges_at = diverges_at
        self.teacher = None
        self.counts = collections.Counter()

    def loss(self, batch):
        self.counts.update(batch.labels.tolist())
        loss = super().loss(batch) * (np.nan if self.seen == self.diverges_at else 1 + self.counts[0] / 100)
        if self.teacher is None:
            return loss
        drift = self.model.features(batch.images) - self.teacher.features(batch.images).detach()
        return loss + self.weight * torch.rand(()) * drift.square().mean()

    def after_task(self, task):
        self.teacher = copy.deepcopy(self.model).eval()


def test_a_users_strategy_resumes_without_declaring_its_state(tmp_path):
    ids.toys.run(Mine(), tmp_path).step()
    assert ids.Run.load(tmp_path).done == 1
    with pytest.raises(FolderError, match=r"weight: saved=0\.5, requested=2"):
        ids.toys.run(Mine(2), tmp_path)
    resumed = ids.Run.load(tmp_path, strategy=Mine(), backbone=ids.toys.backbone).fit(progress=False)
    assert get_weights(resumed) == get_weights(ids.toys.run(Mine()).fit(progress=False))


def test_nan_stops_the_run_and_keeps_the_last_good_task(tmp_path):
    run = ids.toys.run(Mine(diverges_at=9), tmp_path)
    with pytest.raises(FloatingPointError, match="loss became NaN or infinite in task 2"):
        run.fit(progress=False)
    assert ids.Results.open(tmp_path).done == 2 and get_weights(run) == get_weights(ids.toys.run(Mine()).step().step())


def test_models_are_kept_when_asked_and_each_task_reaches_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "log") as writer:
        kwargs = {
            "keep_models": True,
            "on_task": lambda row: writer.add_scalar("accuracy", row["accuracy"], row["task"]),
        }
        run = ids.Run(ids.toys.benchmark(), "naive", 0, tmp_path / "run", backbone=ids.toys.backbone, **kwargs).fit(
            False
        )
    logged = EventAccumulator(str(tmp_path / "log")).Reload().Scalars("accuracy")
    assert [event.value for event in logged] == pytest.approx(list(run.metrics.accuracy))
    assert [len(run.strategy_copy(task).model.head.bias) for task in range(3)] == [3, 6, 9]
