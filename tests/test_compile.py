import pytest
import torch
from torch._dynamo.utils import counters
from user_code import Anchored

import idsprites_nb as ids


def test_a_compiled_run_equals_an_eager_one_and_compiles_no_more_after_two_tasks(tmp_path):
    def create_run(**kwargs):
        benchmark = ids.toys.benchmark(tasks=5, epoch_size=64, optimizer="sgd")
        return ids.Run(benchmark, Anchored(buffer_size=30), backbone=ids.toys.mlp, **kwargs)

    torch.compiler.reset()
    initial_count = counters["stats"]["unique_graphs"]
    create_run(folder=tmp_path, compile=True).step().step()
    graph_count = counters["stats"]["unique_graphs"]
    compiled = create_run(folder=tmp_path, compile=True).fit(progress=False)
    assert initial_count < graph_count == counters["stats"]["unique_graphs"]
    eager = create_run().fit(progress=False)
    assert list(compiled.metrics.loss) == pytest.approx(list(eager.metrics.loss), rel=1e-3)
    assert list(compiled.metrics.train_samples) == list(eager.metrics.train_samples)
    assert create_run(folder=tmp_path).done == 5  # compilation is no part of the run's identity
