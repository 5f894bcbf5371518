"""What all diagnostics together add to a task, early and late in a stream, and how fast their panel answers."""

import itertools
import time
from collections.abc import Iterator
from unittest import mock

import numpy as np
import torch
from common import create_row, measure_seconds

import idsprites_nb as ids
from idsprites_nb.diagnostics.recorder import DiagnosticsRecorder


def fit_and_time_diagnostics(run: ids.Run) -> np.ndarray:
    "Fit `run`, and return the seconds that its diagnostics took after each task."
    seconds = []
    measure = DiagnosticsRecorder.measure_diagnostics

    def measure_and_time(*args: object) -> object:
        start = time.perf_counter()
        result = measure(*args)
        seconds.append(time.perf_counter() - start)
        return result

    with mock.patch.object(DiagnosticsRecorder, "measure_diagnostics", measure_and_time):
        run.fit(progress=False)
    return np.array(seconds)


def run_benchmarks() -> Iterator[dict]:
    torch.set_num_threads(1)
    run = ids.Run(ids.Benchmark.preset("quick", tasks=2), "naive", diagnostics=True)
    seconds = fit_and_time_diagnostics(run)[-1]
    yield create_row(
        "all diagnostics, added to naive's second task of quick",
        "%",
        100 * seconds / run.metrics.eval("train_seconds + eval_seconds").iloc[-1],
    )

    benchmark = ids.Benchmark.preset("quick", tasks=200, size=12, epochs=1, epoch_size=32, eval_every=200)
    run = ids.Run(benchmark, "naive", backbone=ids.toys.backbone, diagnostics=True)
    seconds = fit_and_time_diagnostics(run)
    for start in (5, 180):
        yield create_row(
            f"all diagnostics of a toy network, tasks {start} to {start + 19}",
            "ms",
            1e3 * np.median(seconds[start : start + 20]),
        )
    panel = ids.panels.Diagnostics(run)
    tasks = itertools.cycle(range(198, 150, -1))
    for question in ("Where", "Features or head", "What", "Plasticity"):
        panel.question.value = question
        (duration,) = measure_seconds(lambda: setattr(panel.view.slider, "value", next(tasks)))
        assert not panel.message.value
        yield create_row(f"200 tasks: the slider, {question}", "ms", 1e3 * duration)
    questions = itertools.cycle(["Features or head", "Plasticity"])
    (duration,) = measure_seconds(lambda: setattr(panel.question, "value", next(questions)))
    yield create_row("200 tasks: choosing a question", "ms", 1e3 * duration)
    panel.close()
