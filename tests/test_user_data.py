import numpy as np
import pytest
import torch
from conftest import create_small_strategy, get_results
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import idsprites_nb as ids

SHADES = {"ant": 20, "bee": 90, "<cat>": 160, "dög": 230, "eel": 55}


def create_image_folder(root, classes=SHADES, count=4, **options):
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (10, 6), (SHADES[name], number, 0)).save(root / name / f"{number}.png")
    return ImageFolder(root, **options)


def are_shades_correct(benchmark, split):
    batch = benchmark.batch(np.concatenate([getattr(task, split) for task in benchmark]))
    return (batch.images[:, 0, 0, 0] * 255).round().tolist() == [SHADES[benchmark.name(k)] for k in batch.labels]


def test_an_image_folder_works_as_it_is_even_when_test_lacks_a_class(tmp_path):
    train = create_image_folder(tmp_path / "train")
    test = create_image_folder(tmp_path / "test", list(SHADES)[1:])
    benchmark = ids.Benchmark.from_datasets(train, test, classes_per_task=3)
    assert (
        benchmark.image_shape == (3, 6, 10)
        and are_shades_correct(benchmark, "train")
        and are_shades_correct(benchmark, "test")
    )
    assert ids.Run(benchmark, "replay", epochs=1).fit(progress=False).done == 2


def test_subsets_keep_their_class_names(tmp_path):
    full = create_image_folder(tmp_path)
    benchmark = ids.Benchmark.from_datasets(Subset(full, range(0, 20, 2)), Subset(full, range(1, 20, 2)))
    assert are_shades_correct(benchmark, "train") and are_shades_correct(benchmark, "test")


def test_errors_name_the_sample_or_class(tmp_path):
    train = create_image_folder(tmp_path / "train", ["ant", "bee"])
    test = create_image_folder(tmp_path / "test", ["ant", "eel"])
    with pytest.raises(ValueError, match="'eel' is in test but has no samples in train"):
        ids.Benchmark.from_datasets(train, test)
    (tmp_path / "train" / "eel").mkdir()
    with pytest.raises(ValueError, match="'eel' has no samples in train"):
        ids.Benchmark.from_datasets(ImageFolder(tmp_path / "train", allow_empty=True), Subset(test, range(4)))
    Image.new("RGB", (9, 9)).save(tmp_path / "train" / "ant" / "2.png")
    with pytest.raises(ValueError, match=r"Sample 2 of train \(.*2.png\): it has shape \(3, 9, 9\)"):
        ids.Benchmark.from_datasets(train, test)


@pytest.mark.parametrize("label", [lambda k: k * 1000 - 7, lambda k: f"c{k}", np.int16, torch.tensor])
@pytest.mark.parametrize("image", [np.asarray, torch.tensor, Image.fromarray, lambda a: a[..., None] / 255])
def test_any_kind_of_image_and_label(image, label):
    def create_dataset():
        return [(image(np.full((5, 4), 10 * k, np.uint8)), label(k)) for k in (3, 1, 2, 1)]

    benchmark = ids.Benchmark.from_datasets(
        create_dataset(), create_dataset(), class_order=[np.asarray(label(k)).item() for k in (1, 2, 3)]
    )
    batch = benchmark.batch(np.append(benchmark[0].train, benchmark[1].test))
    assert batch.images.shape == (4, 1, 5, 4) and batch.labels.tolist() == [0, 0, 1, 2]
    assert (batch.images[:, 0, 0, 0] * 255).round().tolist() == [10, 10, 20, 30]


def test_pixels_stay_in_the_dataset():
    class Counted:
        def __init__(self):
            self.targets = [0, 1] * 5000
            self.reads = 0

        def __len__(self):
            return 10_000

        def __getitem__(self, row):
            self.reads += 1
            return torch.zeros(1, 4, 4), self.targets[row]

    train = Counted()
    ids.Benchmark.from_datasets(train, Counted())[0]
    assert train.reads < 50


def create_digits_benchmark():
    data = load_digits()
    full = TensorDataset(torch.tensor(data.images / 16), torch.tensor(data.target))
    return ids.Benchmark.from_datasets(Subset(full, range(0, 1797, 2)), Subset(full, range(1, 1797, 2)))


def create_mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU())


@pytest.mark.parametrize("name", ["replay", "gdumb", "der", "derpp", "icarl", "joint"])
def test_buffers_work_on_small_real_data_with_their_defaults(name):
    assert (
        ids.Run(create_digits_benchmark(), name, backbone=create_mlp).fit(progress=False).metrics.accuracy.iloc[-1]
        > 0.8
    )


@pytest.mark.parametrize("name", ["disentangled", "iterative", "moments", "contrastive"])
def test_a_strategy_that_needs_exemplars_says_so_at_once(name):
    with pytest.raises(ValueError, match="this benchmark has no exemplars"):
        ids.Run(create_digits_benchmark(), name)


def test_a_module_as_backbone_is_copied_and_its_width_inferred():
    module = nn.Conv2d(1, 3, 5)
    before = module.weight.clone()
    run = ids.Run(create_digits_benchmark(), "naive", backbone=module, epochs=1).step()
    assert run.strategy.model.head.weight.shape == (2, 48) and torch.equal(module.weight, before)
    with pytest.raises(ValueError, match=r"backbone must turn images \(1, 8, 8\)"):
        ids.Run(create_digits_benchmark(), "naive", backbone=lambda: nn.Linear(5, 5))


def test_own_data_with_random_transforms_resumes_and_opens_without_it(tmp_path):
    jitter = transforms.Compose([transforms.ToTensor(), transforms.ColorJitter(0.5)])
    train = create_image_folder(tmp_path / "train", transform=jitter)
    test = create_image_folder(tmp_path / "test", count=3)

    def create_parts():
        return {"benchmark": ids.Benchmark.from_datasets(train, test, epochs=2), "backbone": ids.toys.backbone}

    folder = tmp_path / "run"
    ids.Run(strategy=create_small_strategy("replay"), folder=folder, **create_parts()).step()
    alone = ids.Run.load(folder)
    assert len(alone.metrics) == 1 and {alone.class_name(k) for k in alone.predictions().label} < set(SHADES)
    with pytest.raises(ValueError, match=r"benchmark=\.\.\., backbone=\.\.\."):
        alone.fit()
    with pytest.raises(ids.FolderError, match=r"train images"):
        ids.Run.load(folder, **create_parts() | {"benchmark": ids.Benchmark.from_datasets(test, train, epochs=2)})
    resumed = ids.Run.load(folder, **create_parts()).fit(progress=False)
    assert get_results(resumed) == get_results(
        ids.Run(strategy=create_small_strategy("replay"), **create_parts()).fit(progress=False)
    )
