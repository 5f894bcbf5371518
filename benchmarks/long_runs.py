"""Saving, start-up, and whether the cost of a task stays flat."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import loky
import numpy as np
import psutil
from common import create_row, measure_seconds

import idsprites_nb as ids


def iterate_step_seconds(run: ids.Run) -> Iterator[float]:
    while run.done < run.tasks:
        start = time.perf_counter()
        run.step()
        yield time.perf_counter() - start


def measure_tiny_tasks(output_directory: str) -> list[dict]:
    tiny = {"classes_per_task": 2, "values": 2, "size": 8, "test_cap": 100}
    run = ids.toys.run(ids.strategies.Replay(buffer_size=100), f"{output_directory}/tiny", tasks=2000, **tiny)
    durations = []
    for duration in iterate_step_seconds(run):
        durations.append(duration)
        if run.done == 100:
            memory = psutil.Process().memory_info().rss
    grown = (psutil.Process().memory_info().rss - memory) / 1e6
    return [
        create_row("a tiny saved task, around task 150 of 2,000", "ms", 1e3 * np.median(durations[100:200])),
        create_row("a tiny saved task, around task 1,950", "ms", 1e3 * np.median(durations[-100:])),
        create_row("memory added from task 100 to 2,000", "MB", grown),
    ]


def run_benchmarks() -> Iterator[dict]:
    command = [sys.executable, "-m", "idsprites_nb"]
    yield create_row(
        "idsprites-nb --help",
        "s",
        *measure_seconds(lambda: subprocess.run([*command, "--help"], capture_output=True)),
    )
    with tempfile.TemporaryDirectory(dir=".") as output_directory:
        run = ids.Run(ids.Benchmark.preset("quick", tasks=4), "naive", folder=f"{output_directory}/python")
        total = np.array(list(iterate_step_seconds(run)))
        saving = total - run.metrics.train_seconds - run.metrics.eval_seconds
        yield create_row("a naive task of quick, from Python", "s", np.median(total))
        yield create_row("of which saving", "%", 100 * np.median(saving / total))
        start = time.perf_counter()
        flags = f"run --strategy naive --tasks 4 --out {output_directory}/command"
        subprocess.run([*command, *flags.split()], capture_output=True, check=True)
        yield create_row(
            "the same from the command line, with a quarter of its start-up", "s", (time.perf_counter() - start) / 4
        )

        with loky.ProcessPoolExecutor(1) as fresh:  # this process has freed memory that would hide any growth
            yield from fresh.submit(measure_tiny_tasks, output_directory).result()
