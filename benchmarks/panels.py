"""How fast panels answer in the kernel, and what watching costs."""

import itertools
import time
from collections.abc import Iterator

import numpy as np
from common import create_row, measure_seconds

import idsprites_nb as ids


def measure_responses(tasks: int) -> Iterator[dict]:
    fields = {
        "tasks": tasks,
        "classes_per_task": 10,
        "values": 4,
        "size": 32,
        "epoch_size": 16,
        "eval_every": tasks // 200,
    }
    benchmark = ids.toys.benchmark(**fields)
    strategies = [ids.strategies.Replay(buffer_size=20_000), ids.strategies.Moments()]
    runs = [
        ids.Run(benchmark, strategies[0], backbone=ids.toys.backbone),
        ids.Run(benchmark, strategies[1], eval_every=tasks),
    ]
    dashboard = ids.panels.Dashboard([run.fit(progress=False) for run in runs])
    indices = itertools.cycle(range(tasks - 21, tasks - 100, -10))
    for index, title in enumerate(list(dashboard.panels)[:4]):
        dashboard.tabs.selected_index = index
        (durations,) = measure_seconds(lambda: setattr(dashboard.view.slider, "value", next(indices)))
        assert not dashboard.panels[title].message.value
        yield create_row(f"{tasks:,} tasks: the slider, {title} tab", "ms", 1e3 * durations)
        if title == "Buffer":
            yield create_row(
                f"{tasks:,} tasks: a page turn",
                "ms",
                1e3 * measure_seconds(dashboard.panels[title].next_button.click)[0],
            )
    dashboard.close()


def measure_watching() -> Iterator[dict]:
    benchmark = ids.Benchmark.preset("quick", tasks=2, epochs=2)
    alone = []
    watched = []
    for _ in range(4):
        run = ids.Run(benchmark, "naive")
        start = time.perf_counter()
        run.fit(progress=False)
        alone.append(time.perf_counter() - start)
        dashboard = ids.panels.Dashboard(ids.Run(benchmark, "naive"))
        start = time.perf_counter()
        dashboard.controls.run.click()
        dashboard.wait()
        watched.append(time.perf_counter() - start)
        dashboard.close()
    yield create_row("training slowed by an open Dashboard", "%", 100 * (np.median(watched) / np.median(alone) - 1))

    dashboard = ids.panels.Dashboard(ids.Run(benchmark, "ewc"))
    waits = []
    trainer = dashboard.controls.trainer
    while trainer.list_unfinished_runs():
        trainer.start()
        time.sleep(0.33)
        start = time.perf_counter()
        dashboard.controls.pause.click()
        while trainer.state == "pausing":
            time.sleep(0.001)
        waits.append(time.perf_counter() - start)
    dashboard.close()
    yield create_row("longest wait for Pause over two tasks of EWC", "ms", 1e3 * max(waits))


def run_benchmarks() -> Iterator[dict]:
    yield from measure_watching()
    explorer = ids.panels.ShapeExplorer()
    turns = itertools.count()
    (durations,) = measure_seconds(lambda: setattr(explorer.factors["orientation"], "value", next(turns) / 10))
    yield create_row("a factor's slider in the explorer", "ms", 1e3 * durations)
    yield from measure_responses(200)
    yield from measure_responses(2000)
