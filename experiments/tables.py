"""Run the experiments behind the docs and write their tables to idsprites_nb/tables/.

    python experiments/tables.py NAME...

Runs are kept under runs/tables/, so the same command resumes where it stopped.
Seeds from 100 up are for tuning, on validation data. Seeds below that are for reported results.
"""

import sys
import time
from pathlib import Path

import pandas as pd
import torch

import idsprites_nb as ids
from idsprites_nb import strategies as s
from idsprites_nb.networks.modes import evaluation_mode
from idsprites_nb.strategies.base import get_strategy_modules
from idsprites_nb.studies import CONTROLS

ROOT = Path(__file__).parents[1]
RUNS = ROOT / "runs" / "tables"
POSE_BASED = {"disentangled": "disentangled", "iterative": "iterative"} | CONTROLS


def sweep(folder: str, *args: object, **kwargs: object) -> pd.DataFrame:
    rows = ids.sweep(*args, folder=RUNS / folder, **kwargs)
    if rows.error.notna().any():
        sys.exit(rows.error.dropna().iloc[0])
    return rows


def measure_strengths() -> pd.DataFrame:
    "The search over the strengths of LwF, SI and DER, on validation data."
    grids = [(s.LwF, "strength", [0.1, 1, 10]), (s.SI, "strength", [0.1, 1, 10]), (s.DER, "alpha", [0.1, 0.5, 1])]
    candidates = {
        f"{strategy_class.__name__.lower()} {key}={v}": strategy_class(**{key: v})
        for strategy_class, key, values in grids
        for v in values
    }
    benchmark = ids.Benchmark.preset("quick", tasks=3, split="validation")
    return sweep("strengths", benchmark, candidates | {"naive": "naive"}, seeds=[100])


def measure_strategies() -> pd.DataFrame:
    "Every strategy at its defaults, on five tasks of `quick`."
    benchmark = ids.Benchmark.preset("quick", tasks=5)
    main = ["naive", "replay", "disentangled"]
    others = {name: name for name in s.STRATEGIES if name not in main} | CONTROLS
    return pd.concat([sweep("quick", benchmark, main, seeds=3), sweep("quick", benchmark, others)])


def measure_wide() -> pd.DataFrame:
    "The pose-based strategies on all 2,000 classes of `wide`."
    benchmark = ids.Benchmark.preset("wide")
    rest = {name: strategy for name, strategy in POSE_BASED.items() if name != "iterative"}
    return pd.concat([sweep("wide", benchmark, ["iterative"], seeds=2), sweep("wide", benchmark, rest)])


def measure_harder() -> pd.DataFrame:
    "Each obstacle, on five tasks of `quick`."
    obstacles = {
        "none": {},
        "noise": {"noise": 0.15},
        "clutter": {"clutter": 4},
        "occlusion": {"occlusion": 0.35},
        "between": {"test_poses": "between"},
        "outside": {"test_poses": "outside"},
    }
    parts = []
    for name, fields in obstacles.items():
        benchmark = ids.Benchmark.preset("quick", tasks=5, **fields)
        parts.append(
            sweep(name if fields else "quick", benchmark, POSE_BASED | {"replay": "replay"}).assign(obstacle=name)
        )
    return pd.concat(parts)


def _sweep_two_epochs(
    folder: str, tasks: int, eval_every: int, *args: object, split: str = "test", **kwargs: object
) -> pd.DataFrame:
    "A sweep on `quick` with two epochs per task, in bfloat16 if this CPU has it."
    precision = "bfloat16" if torch.cpu.get_capabilities().get("avx512_bf16") else "float32"
    benchmark = ids.Benchmark.preset("quick", tasks=tasks, eval_every=eval_every, epochs=2, precision=precision)
    return sweep(folder, benchmark.replace(split=split), *args, **kwargs).assign(precision=precision)


def measure_ewc_strengths() -> pd.DataFrame:
    "EWC's strength on 20 tasks of validation data, since its penalty builds up over a stream."
    candidates = {f"ewc strength={v}": s.EWC(strength=v) for v in (100, 1000, 10_000)}
    return _sweep_two_epochs("ewc_strengths", 20, 2, candidates, seeds=[100], split="validation")


def measure_long_stream() -> pd.DataFrame:
    "Replay against the pose-based strategies, on 200 tasks of `quick`."
    baselines = {
        "replay 1000": s.Replay(buffer_size=1000),
        "replay 5000": s.Replay(buffer_size=5000),
        "replay 1000, augmented": s.Replay(buffer_size=1000, augment=True),
    }
    return _sweep_two_epochs(
        "long", 200, 10, {"iterative": "iterative"} | baselines | POSE_BASED
    )  # the longest run goes first


def measure_twenty() -> pd.DataFrame:
    "Every strategy at its defaults, on 20 tasks of `quick`."
    main = ["naive", "replay", "disentangled", "iterative"]
    others = {name: name for name in ["joint", *s.STRATEGIES] if name not in main} | CONTROLS
    return pd.concat([_sweep_two_epochs("twenty", 20, 2, main, seeds=3), _sweep_two_epochs("twenty", 20, 2, others)])


def measure_replay_kinds() -> pd.DataFrame:
    "GDumb-style, mixed and unlimited replay, on 20 tasks of `quick`."
    baselines = {"gdumb": "gdumb", "replay": "replay", "replay, unlimited": s.Replay(buffer_size=None)}
    return _sweep_two_epochs("twenty", 20, 2, baselines)


def measure_epochs() -> pd.DataFrame:
    "The disentangled learner with 1, 3 and 5 epochs per task, on 20 tasks of `quick`."
    return _sweep_two_epochs("epochs", 20, 2, ["disentangled"], {"epochs": [5, 3, 1]})


def _load_wide_runs() -> list:
    return [ids.Run.load(RUNS / "wide" / name / "seed-0") for name in ("disentangled", "iterative")]


def measure_one_shot() -> pd.DataFrame:
    return ids.studies.one_shot(_load_wide_runs())


def measure_open_set() -> pd.DataFrame:
    return ids.studies.open_set(_load_wide_runs(), samples=500).groupby("name", sort=False).nth(slice(None, None, 5))


def measure_ablation() -> pd.DataFrame:
    "Iterative's ingredients on 2,000 classes: added one by one, then each taken away. Run it on an idle machine."
    plain, full = _load_wide_runs()
    one_look = sweep("wide", full.benchmark, {"no close-ups": s.Iterative(close_share=0, looks=1)}).folder.iloc[0]
    rough = {"candidates": 0}
    variants = {
        "disentangled": (plain, {}),
        "smooth L1, no shear": (ids.Run.load(one_look), rough | {"averaging": 0}),
        "+ close-ups in training": (full, rough | {"averaging": 0, "looks": 1}),
        "+ averaged weights": (full, rough | {"looks": 1}),
        "+ second look": (full, rough | {"looks": 2}),
        "+ third look": (full, rough),
        "+ alignment of 8": (full, {"candidates": 8}),
        "+ alignment of 32 (iterative)": (full, {}),
        "iterative without averaging": (full, {"averaging": 0}),
        "iterative with one look": (full, {"looks": 1}),
        "iterative with one look and no close-ups": (ids.Run.load(one_look), {}),
    }
    variants |= {name: (ids.Run(full.benchmark, control), {"seen": 2000}) for name, control in CONTROLS.items()}
    return _score_variants(variants, full)


def measure_obstacles() -> pd.DataFrame:
    "Each kind of matching after 30 tasks of `wide` with all three obstacles. Matching has no part in training."
    benchmark = ids.Benchmark.preset("wide", tasks=30, eval_every=30, clutter=4, occlusion=0.25, noise=0.1)
    iterative = ids.Run.load(sweep("obstacles", benchmark, ["iterative"], workers=1).folder.iloc[0])
    moments = ids.Run(benchmark, "moments")
    matchings = {"squared": {"candidates": 32}, "robust": {"candidates": 128, "matching": "robust"}}
    variants = {
        f"{run.name}, {name}": (run, changes | {"seen": benchmark.n_classes})
        for run in (iterative, moments)
        for name, changes in matchings.items()
    }
    return _score_variants(variants, iterative)


def _score_variants(variants: dict[str, tuple[ids.Run, dict]], tested_run: ids.Run) -> pd.DataFrame:
    "Score each run's strategy, with its attributes changed, on the test set of `tested_run`."
    batch = tested_run.benchmark.batch(tested_run.test_set())
    rows = []
    for name, (run, changes) in variants.items():
        strategy = run.strategy_copy()
        vars(strategy).update(changes)
        with evaluation_mode(get_strategy_modules(strategy)):
            strategy.scores(batch.images[:256])
            start = time.perf_counter()
            predictions = torch.cat([strategy.scores(part).argmax(1) for part in batch.images.split(256)])
        cost = (time.perf_counter() - start) / len(batch) * 1000
        rows.append(
            {"name": name, "accuracy": (predictions == batch.labels).float().mean().item(), "ms_an_image": cost}
        )
    return pd.DataFrame(rows)


TABLES = {name.split("_", 1)[1]: value for name, value in list(globals().items()) if name.startswith("measure_")}

if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(f"Name some of: {' '.join(TABLES)}"):
        table = TABLES[name]().drop(columns=["folder", "error", "status", "setting", "run"], errors="ignore")
        table.to_csv(ROOT / "idsprites_nb" / "tables" / f"{name}.csv", index=False, float_format="%.6g")
