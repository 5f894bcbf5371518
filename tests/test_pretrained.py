"""Pretrained backbones and their feature cache. timm builds the models, with seeded weights in place of a download."""

import sys

import numpy as np
import pytest
import timm
import torch
from conftest import get_results, get_weights
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder
from tqdm import tqdm

import idsprites_nb as ids
from idsprites_nb.cli import main
from idsprites_nb.networks.pretrained import PretrainedBackbone
from idsprites_nb.runs import feature_cache

NAME = "test_resnet.r160_in1k"
create_model = timm.create_model


@pytest.fixture(autouse=True)
def image_counts(monkeypatch, tmp_path):
    "Replace downloads and the cache directory, and return the size of each batch of images that a backbone gets."
    counts = []
    preprocess = PretrainedBackbone.preprocess
    monkeypatch.setenv("IDSPRITES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **kwargs: create_model(name, **kwargs))
    monkeypatch.setattr(PretrainedBackbone, "preprocess", lambda self, x: counts.append(len(x)) or preprocess(self, x))
    return counts


def create_benchmark(seed=0, data_seed=0):
    images = np.random.default_rng(data_seed).integers(256, size=(120, 8, 8), dtype=np.uint8)
    return ids.Benchmark.from_datasets((images, np.arange(120) % 4), 0.2, seed=seed, epochs=2)


def fit(strategy, benchmark=None, size=16, **kwargs):
    backbone = ids.load_backbone(NAME, frozen=True, size=size)
    return ids.Run(benchmark or create_benchmark(), strategy, backbone=backbone, **kwargs).fit(progress=False)


def count_images(counts):
    total = sum(count for count in counts if count > 2)  # two blank images find the feature width
    counts.clear()
    return total


def test_preprocessing_is_the_checkpoints():
    backbone = ids.load_backbone(NAME, size=32).eval()
    config = backbone.model.pretrained_cfg
    images = torch.rand(3, 1, 20, 20) / 2 + 0.25
    resize = transforms.Resize(32, transforms.InterpolationMode(config["interpolation"]))
    expected = transforms.Normalize(config["mean"], config["std"])(resize(images.repeat(1, 3, 1, 1)))
    torch.testing.assert_close(backbone(images), backbone.model(expected), atol=1e-4, rtol=1e-4)


def test_features_are_computed_once_for_all_strategies_seeds_and_class_orders(image_counts):
    cold = get_results(fit("slda"))
    assert count_images(image_counts) == 120
    assert get_results(fit("slda")) == cold
    assert fit("replay", create_benchmark(seed=1), seed=1).metrics.train_samples[0] == 2 * 48
    assert count_images(image_counts) == 0
    for changes in ({"size": 24}, {"benchmark": create_benchmark(data_seed=1)}):
        fit("ncm", **changes)
        assert count_images(image_counts) == 120
    ids.clear_cache()
    assert not list(feature_cache.get_cache_directory().rglob("*.npz"))


def test_the_progress_of_features_stays_on_the_runs_line(monkeypatch, capsys):
    monkeypatch.setattr(feature_cache, "tqdm", lambda *args, **kwargs: tqdm(*args, **kwargs | {"delay": 0}))
    ids.Run(create_benchmark(), "ncm", backbone=ids.load_backbone(NAME, frozen=True, size=16)).fit()
    output = capsys.readouterr().err
    assert "computing features" in output and output.count("\n") == 1


def test_cached_features_give_the_results_of_pixels():
    class FromPixels(ids.strategies.Replay): ...

    assert list(fit("replay").metrics.loss) == pytest.approx(list(fit(FromPixels).metrics.loss), rel=1e-3)


def test_other_weights_and_random_transforms_miss_the_cache(image_counts, tmp_path):
    fit("ncm")
    backbone = ids.load_backbone(NAME, frozen=True, size=16)
    next(backbone.parameters()).mul_(2)
    count_images(image_counts)
    assert (
        ids.Run(create_benchmark(), "ncm", backbone=backbone).fit(False).config["own"]["backbone"]
        == "PretrainedBackbone"
    )
    assert count_images(image_counts) == 120
    for index in range(16):
        (directory := tmp_path / "images" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 9 * index).save(directory / f"{index}.png")
    for transform, is_cached in ((transforms.Resize(8), True), (transforms.RandomGrayscale(0.001), False)):
        benchmark = ids.Benchmark.from_datasets(ImageFolder(tmp_path / "images", transform), 0.25)
        assert fit("ncm", benchmark).spec.uses_feature_cache == is_cached


def test_a_damaged_or_oversized_cache_changes_no_result(monkeypatch):
    expected = get_results(fit("ncm"))
    first, second, *_ = feature_cache.get_cache_directory().rglob("*.npz")
    first.write_bytes(first.read_bytes()[:500])
    second.write_bytes(second.read_bytes()[:1000] + b"damage" + second.read_bytes()[1006:])
    assert get_results(fit("ncm")) == expected
    ids.clear_cache()
    monkeypatch.setenv("IDSPRITES_CACHE_GB", "2e-5")
    assert get_results(fit("ncm")) == expected
    assert 0 < sum(path.stat().st_size for path in feature_cache.get_cache_directory().rglob("*.npz")) <= 20_000


@pytest.mark.parametrize("frozen", [True, False])
def test_a_run_reopens_by_name_and_stores_no_frozen_weights(frozen, tmp_path):
    backbone = ids.load_backbone(NAME, frozen, size=16)
    benchmark = ids.toys.benchmark(epoch_size=32, values=2)
    ids.Run(benchmark, "replay", folder=tmp_path / "run", backbone=backbone).step()
    weight_bytes = sum(parameter.nbytes for parameter in backbone.parameters())
    assert ((tmp_path / "run" / "states" / "000000.pt").stat().st_size < weight_bytes / 4) == frozen
    resumed = ids.Run.load(tmp_path / "run").fit(progress=False)
    assert get_weights(resumed) == get_weights(ids.Run(benchmark, "replay", backbone=backbone).fit(progress=False))


def test_l2p_passes_its_checks_on_a_timm_transformer():
    backbone = ids.load_backbone("test_vit.r160_in1k", frozen=True, size=32)
    ids.check_strategy("l2p", ids.toys.benchmark(epoch_size=16), backbone=backbone)
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(backbone.encode_tokens(backbone.embed_tokens(images))[:, 0], backbone(images))
    with pytest.raises(ValueError, match="needs a vision transformer"):
        fit("l2p")


def test_memory_bytes_counts_statistics_and_prompts():
    sizes = {name: ids.toys.run(name).step().metrics.memory_bytes[0] for name in ("ncm", "slda", "l2p")}
    assert sizes == {"ncm": 8 * 3 * 33, "slda": 8 * (3 * 33 + 32 * 32), "l2p": 4 * 10 * 6 * 16}


def test_the_name_works_in_sweeps_the_command_line_and_the_launcher(tmp_path, in_process):
    backbones = [ids.load_backbone(NAME, frozen=True, size=16), "test_efficientnet.r160_in1k"]
    table = ids.sweep(create_benchmark(), "ncm", {"backbone": backbones}, folder=tmp_path / "sweep", progress=False)
    assert list(table.backbone.unique()) == [NAME, backbones[1]] and table.error.isna().all()
    flags = f"--strategy slda --tasks 1 --values 2 --backbone {NAME} --frozen --backbone-size 16 --out {tmp_path}/run"
    assert main(["run", *flags.split()]) == 0
    assert ids.Results.open(tmp_path / "run").config["own"]["backbone"] == {"name": NAME, "frozen": True, "size": 16}
    launcher = ids.panels.Launcher()
    launcher.backbone.value = NAME
    assert f"backbone=ids.load_backbone({NAME!r}, frozen=True)" in launcher.code
    launcher.close()


def test_a_missing_extra_or_network_gets_one_line(monkeypatch):
    def fail_to_connect(*args, **kwargs):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr(timm, "create_model", fail_to_connect)
    with pytest.raises(ValueError, match=r"^Could not load .* needs a network \(ConnectionError: no route\)$"):
        ids.load_backbone(NAME)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ImportError, match=r"\[pretrained\] extra"):
        ids.load_backbone(NAME)
