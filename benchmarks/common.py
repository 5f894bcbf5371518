"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable


def measure_seconds(*functions: Callable[[], object], rounds: int = 7) -> list[float]:
    "Return the median time of each function. They alternate, after one warm-up round."
    timings: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, durations in zip(functions, timings, strict=True):
            start = time.perf_counter()
            function()
            durations.append(time.perf_counter() - start)
    return [statistics.median(durations[1:]) for durations in timings]


def create_row(case: str, unit: str, ours: float, peer: float | None = None) -> dict:
    "Return one result. `times` is how many times better ours is."
    ratio = peer and (ours / peer if unit.endswith("/s") else peer / ours)
    return {"case": case, "unit": unit, "ours": ours, "peer": peer, "times": ratio}
