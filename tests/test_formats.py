"""Run directories of format 1, saved by commit 53f0859. The fixtures must never be regenerated."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import create_small_strategy, read_files
from user_code import Anchored, create_mlp, create_samples

import idsprites_nb as ids

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
REFERENCE = json.loads((FIXTURES / "reference.json").read_text())
SAVED_NAMES = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir())


def create_run(name, folder=None, **changes):
    if name == "user":
        train = create_samples([16] * 6, changes.pop("data_seed", 0))
        benchmark = ids.Benchmark.from_datasets(train, create_samples([8] * 6, 1), epochs=2, batch_size=8, lr=0.01)
        parts = {"backbone": create_mlp, "optimizer": functools.partial(torch.optim.SGD, momentum=0.9)}
        return ids.Run(benchmark, Anchored(buffer_size=20), folder=folder, **parts | changes)
    if name == "resnet":
        benchmark = ids.toys.benchmark(size=32, epoch_size=32, optimizer="sgd", lr=1e-4)
        return ids.Run(benchmark, ids.strategies.Replay(buffer_size=40), device="cpu")
    if name == "moments":
        return ids.Run(ids.toys.benchmark(), name, folder=folder, device="cpu")
    return ids.toys.run(create_small_strategy(name), folder)


def assert_matches_reference(run, name):
    expected = {column: np.array(REFERENCE[name][column], float) for column in ("loss", "accuracy", "train_samples")}
    np.testing.assert_allclose(run.metrics.loss, expected["loss"], rtol=0.03)  # Adam amplifies a CPU's rounding
    np.testing.assert_allclose(run.metrics.accuracy, expected["accuracy"], atol=0.05)
    np.testing.assert_array_equal(run.metrics.train_samples, expected["train_samples"])


@pytest.mark.parametrize("name", list(REFERENCE))
def test_a_new_run_gives_the_released_results(name):
    assert_matches_reference(create_run(name).fit(progress=False), name)


@pytest.mark.parametrize("name", SAVED_NAMES)
def test_format_1_opens_whole_and_resumes_to_the_released_results(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    before = read_files(folder)
    exported = pd.read_csv(folder / "metrics.csv")
    run = create_run(name, folder)
    for results in (run, ids.Run.load(folder)):
        pd.testing.assert_frame_equal(results.metrics[exported.columns], exported, check_dtype=False)
    rows = run.predictions()
    predictions = run.strategy_copy().scores(run.benchmark.batch(rows.id).images).argmax(1).numpy()
    assert (predictions == rows.predicted).mean() > 0.97 and read_files(folder) == before
    assert_matches_reference(run.fit(progress=False), name)
    assert json.loads((folder / "run.json").read_text())["idsprites_nb_format"] == 2
    assert create_run(name, folder).done == 3


def test_the_default_resnet_keeps_its_format_1_layout():
    model = create_run("resnet").fit(progress=False).strategy.model
    expected = REFERENCE["resnet"]
    assert [(key, list(value.shape)) for key, value in model.state_dict().items()] == list(expected["shapes"].items())
    assert [key for key, _ in model.named_parameters()] == expected["parameters"]
    assert len(list(model.modules())) == expected["module_count"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_seed": 5}, "train data changed"),
        ({"optimizer": functools.partial(torch.optim.SGD, momentum=0.5)}, "optimizer momentum changed"),
        ({"backbone": torch.nn.Flatten}, r"own\.backbone"),
        ({"epochs": 3}, "epochs: saved=2, requested=3"),
    ],
)
def test_format_1_still_refuses_what_it_can_detect(changes, message, tmp_path):
    with pytest.raises(ids.FolderError, match=message):
        create_run("user", shutil.copytree(FIXTURES / "user", tmp_path / "run"), **changes)
