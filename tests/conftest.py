import os

import pytest
import torch

import idsprites_nb as ids
from idsprites_nb.runs.run import format_error
from idsprites_nb.strategies.base import get_strategy_state

torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # child processes and kernels then repeat this process's results exactly

# Options that keep the slow strategies quick on the toy benchmark, and make every buffer overflow.
SMALL_OPTIONS = {"buffer_size": 40, "fisher_samples": 8, "max_rounds": 2, "reference_size": 16, "projection_size": 64}


def create_small_strategy(name, **options):
    strategy_class = ids.strategies.STRATEGIES[name]
    return strategy_class(
        **{key: value for key, value in SMALL_OPTIONS.items() if key in strategy_class.get_option_specs()} | options
    )


def get_results(run):
    "Return everything that a run measured but its times, in a form that == compares exactly."
    metrics = run.metrics.drop(columns=["train_seconds", "eval_seconds"]).to_csv()
    return metrics, [
        (r.predictions.tolist(), r.buffer_change.tolist(), r.task_accuracies.tobytes()) for r in run.records
    ]


def get_weights(run):
    modules = {
        name: value for name, value in get_strategy_state(run.strategy).items() if isinstance(value, torch.nn.Module)
    }
    return {name: value.tolist() for name, value in torch.nn.ModuleDict(modules).state_dict().items()}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.fixture(params=list(ids.strategies.STRATEGIES))
def name(request):
    return request.param


@pytest.fixture
def in_process(monkeypatch):
    "Run a sweep's jobs in this process, which spares each test the start of a worker."

    def run_jobs(jobs, *_):
        for job in jobs:
            try:
                yield job, job.execute("cpu")
            except Exception as error:
                yield job, format_error(error)

    monkeypatch.setattr("idsprites_nb.runs.sweep.run_locally", run_jobs)
