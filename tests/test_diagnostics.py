"""Diagnostics on a user's strategies, backbones and data, and on cases with a known answer."""

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from conftest import create_small_strategy, get_results, get_weights
from torch import nn
from user_code import Anchored, create_mlp, create_samples

import idsprites_nb as ids
from idsprites_nb.cli import main


def create_run(strategy, folder=None, diagnostics=True, **fields):
    backbone = ids.toys.select_backbone(strategy)
    return ids.Run(ids.toys.benchmark(**fields), strategy, 0, folder, backbone=backbone, diagnostics=diagnostics)


def get_values(run, measure, layer="features"):
    return run.diagnostics.query("measure == @measure and layer == @layer").value.to_numpy()


def test_diagnostics_change_no_result(name):
    plain, diagnosed = (
        create_run(create_small_strategy(name), None, flag, tasks=2).fit(False) for flag in (False, True)
    )
    assert get_results(plain) == get_results(diagnosed) and get_weights(plain) == get_weights(diagnosed)
    assert plain.diagnostics.empty and len(get_values(diagnosed, "probe_accuracy")) == (0 if name == "moments" else 2)


class Noisy(torch.utils.data.Dataset):
    def __init__(self, samples):
        self.samples = samples
        self.rng = np.random.default_rng()

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        image, label = self.samples[index]
        return image + 0.02 * torch.randn_like(image) + 0.02 * self.rng.random(), label


def test_a_users_run_is_unchanged_and_resumes_with_its_diagnostics(tmp_path):
    benchmark = ids.Benchmark.from_datasets(
        Noisy(create_samples([20] * 6, 0)), create_samples([5] * 6, 1), classes_per_task=2, epochs=1
    )
    plain, unbroken = (
        ids.Run(benchmark, Anchored(), backbone=create_mlp, diagnostics=flag).fit(False) for flag in (None, True)
    )
    ids.Run(benchmark, Anchored(), folder=tmp_path, backbone=create_mlp, diagnostics=True).step()
    resumed = ids.Run(benchmark, Anchored(), folder=tmp_path, backbone=create_mlp).fit(False)
    assert get_results(plain) == get_results(unbroken) == get_results(resumed)
    pd.testing.assert_frame_equal(ids.Results.open(tmp_path).diagnostics, unbroken.diagnostics)
    assert "scale" not in set(unbroken.diagnostics.measure) and len(get_values(unbroken, "cka_first")) == 3


class Tangled(nn.Module):
    "It reuses a layer, skips one, returns a tuple, and has a recurrent layer whose batch is not first."

    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(3, 4, 3)
        self.shared = nn.Conv2d(4, 4, 3, padding=1)
        self.unused = nn.Linear(2, 2)
        self.recurrent = nn.GRU(40, 8)
        self.output = nn.Linear(8, 3000)

    def forward(self, images):
        x = self.shared(self.shared(self.features(images).relu_()))
        return self.output(self.recurrent(x.permute(2, 0, 1, 3).flatten(2))[0][-1]), x


def create_transformer():
    return timm.create_model("vit_tiny_patch16_224", img_size=12, patch_size=4, embed_dim=12, depth=7, num_classes=0)


@pytest.mark.parametrize(
    ("backbone", "layers"),
    [
        (None, ["conv1", "layer1", "layer2", "layer3", "layer4"]),
        (nn.Flatten, []),
        (Tangled, ["output"]),
        (create_transformer, ["patch_embed.proj", "blocks.1", "blocks.3", "blocks.4", "blocks.6"]),
    ],
)
def test_any_backbone_has_layers(backbone, layers):
    run = ids.Run(
        ids.toys.benchmark(epoch_size=32), "naive", backbone=backbone, diagnostics=["cka", "plasticity"]
    ).step()
    assert list(ids.plots.cka(run).data[0].y) == [*layers, "features"]
    assert run.diagnostics.value.notna().all()


@pytest.mark.parametrize(
    "fields",
    [
        {"scenario": "task"},
        {"scenario": "domain"},
        {"scenario": "domain", "drift": "orientation"},
        {"scenario": "domain", "drift": "permutation"},
        {"classes_per_task": [5, 1, 2]},
        {"blur": 0.2},
        {"repetition": 0.4},
        {"online": True},
        {"split": "validation"},
    ],
    ids=str,
)
def test_own_accuracy_is_the_runs_accuracy_in_every_scenario(fields):
    run = create_run("replay", **fields).fit(False)
    tolerance = 0.1 if "repetition" in fields else 1e-9  # the run counts a repeated class once
    assert get_values(run, "own_accuracy") == pytest.approx(run.metrics.accuracy.to_numpy(), abs=tolerance)


def test_a_probe_that_memorizes_noise_scores_at_chance():
    def create_noise(count):
        return np.random.default_rng(count).normal(size=(count, 900)).astype("float32"), np.arange(count) % 4

    benchmark = ids.Benchmark.from_datasets(create_noise(600), create_noise(400), classes_per_task=4, epochs=1)
    run = ids.Run(benchmark, "naive", diagnostics="linear_probe").fit(False)
    assert 0.17 < get_values(run, "probe_accuracy")[0] < 0.33


def test_only_the_layer_that_trains_changes():
    def create_backbone():
        backbone = nn.Sequential(nn.Flatten(), nn.Linear(432, 40), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 8))
        backbone[1].requires_grad_(False)
        return backbone

    run = ids.Run(ids.toys.benchmark(epochs=5), "naive", backbone=create_backbone, diagnostics=["cka"]).fit(False)
    assert get_values(run, "cka_first", "1") == pytest.approx(1, abs=1e-3) and get_values(run, "cka_first")[-1] < 0.9


def test_a_head_biased_by_hand_is_reported():
    class Biased(ids.strategies.Naive):
        def after_task(self, task):
            head = self.model.head
            head.weight.data = (
                torch.nn.functional.normalize(head.weight.data) * 3.0 ** (torch.arange(self.seen) // 3)[:, None]
            )
            head.bias.data[task.classes] += 1e4

    run = create_run(Biased(), tasks=2).fit(False)
    assert get_values(run, "newest_class_share") == [1] and get_values(run, "head_norm_ratio") == pytest.approx([3])


def test_invalid_requests_are_refused_and_lose_nothing(tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'linear_probe'"):
        create_run("naive", diagnostics=["linear-probe"])
    with pytest.raises(ValueError, match="needs the true poses"):
        ids.Run(
            ids.Benchmark.from_datasets(create_samples([3, 3], 0), create_samples([2, 2], 1)),
            "naive",
            diagnostics=["factor_probe"],
        )
    run = create_run("naive", tmp_path, None).step()
    with pytest.raises(ids.FolderError, match=r"diagnostics: saved=\[\], requested=\['cka'\]"):
        create_run("naive", tmp_path, ["cka"])
    for plot in (ids.plots.cka, ids.plots.linear_probe, lambda run: ids.plots.diagnostic(run, "dead_units")):
        with pytest.raises(ValueError, match="diagnostics="):
            plot(run)
    assert ids.Results.open(tmp_path).done == 1


def test_a_sweep_from_the_command_line_records_them(tmp_path, in_process):
    flags = "--tasks 1 --size 8 --values 2 --epochs 1 --epoch-size 8 --quiet --diagnostics plasticity"
    assert main(["sweep", "--strategy", "naive", "--out", str(tmp_path), *flags.split()]) == 0
    measures = ids.Results.open(tmp_path / "naive" / "seed-0").diagnostics.measure
    assert list(measures) == ["dead_units", "effective_rank", "weight_norm"]
