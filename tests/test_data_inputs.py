"""Arrays, dict samples, held-out shares, named datasets and workers."""

import pickle
import random
import struct

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from conftest import get_results, get_weights
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

import idsprites_nb as ids
from idsprites_nb.cli import main

LABELS = np.arange(4).repeat([40, 20, 10, 10])


def create_images(shape, seed=0):
    noise = np.random.default_rng(seed).integers(20, size=(len(LABELS), *shape))
    return (50 * LABELS.reshape(-1, *[1] * len(shape)) + noise).astype(np.uint8)


@pytest.mark.parametrize(
    ("create_data", "image_shape"),
    [
        (lambda: (create_images((6, 8)), LABELS), (1, 6, 8)),
        (lambda: (create_images((6, 8, 3)), LABELS.tolist()), (3, 6, 8)),
        (lambda: (torch.tensor(create_images((5, 8, 8))), torch.tensor(LABELS)), (5, 8, 8)),
        (lambda: (create_images((8, 8, 4)), LABELS), (4, 8, 8)),
        (lambda: (pd.DataFrame(create_images((7,)) / 255), pd.Series(LABELS)), (7,)),
        (
            lambda: [
                {"img": Image.fromarray(x), "label": y} for x, y in zip(create_images((6, 8)), LABELS, strict=True)
            ],
            (1, 6, 8),
        ),
    ],
)
def test_data_as_it_comes_is_split_by_class_and_trains(create_data, image_shape):
    benchmark = ids.Benchmark.from_datasets(create_data(), test=0.2, validation=0.1, class_order=range(4), epochs=1)
    assert benchmark.image_shape == image_shape
    for split, expected in {"train": [28, 14, 7, 7], "validation": [4, 2, 1, 1], "test": [8, 4, 2, 2]}.items():
        batch = benchmark.batch(np.concatenate([getattr(task, split) for task in benchmark]))
        assert batch.labels.bincount().tolist() == expected
        assert torch.equal((batch.images.flatten(1).mean(1) * 255 // 50).long(), batch.labels)
    dashboard = ids.panels.Dashboard(ids.Run(benchmark, "replay").fit(progress=False))
    dashboard.tabs.selected_index = 1
    assert not dashboard.panels["Task"].message.value
    dashboard.close()


@pytest.fixture
def image_directory(tmp_path):
    for index, (image, label) in enumerate(zip(create_images((10, 10, 3)), LABELS, strict=True)):
        (tmp_path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[: 8 + index % 3]).save(tmp_path / "images" / str(label) / f"{index}.png")
    return tmp_path / "images"


def test_training_transforms_stay_off_the_held_out_share(image_directory):
    steps = [transforms.RandomResizedCrop(6), transforms.ColorJitter(0.5), transforms.ToTensor()]
    dataset = torchvision.datasets.ImageFolder(image_directory, transforms.Compose(steps))
    benchmark = ids.Benchmark.from_datasets(dataset, test=0.2)
    for split, is_repeatable in (("train", False), ("test", True)):
        sample_ids = getattr(benchmark[0], split)
        assert torch.equal(benchmark.batch(sample_ids).images, benchmark.batch(sample_ids).images) == is_repeatable
    dataset.transform = lambda image: image.resize((6, 6)).rotate(random.uniform(0, 90))
    with pytest.raises(ValueError, match="test share is randomly augmented"):
        ids.Benchmark.from_datasets(dataset, test=0.2)
    assert ids.Benchmark.from_datasets(dataset, test=0.2, test_transform=transforms.Resize((6, 6))).tasks == 2


def test_workers_give_the_same_results(image_directory):
    steps = [transforms.RandomCrop(6), lambda image: image.rotate(random.uniform(0, 90) * np.random.rand())]
    dataset = torchvision.datasets.ImageFolder(image_directory, transforms.Compose(steps))
    benchmark = ids.Benchmark.from_datasets(dataset, 0.2, test_transform=transforms.CenterCrop(6), epochs=2)
    runs = [ids.Run(benchmark, "replay", backbone=ids.toys.backbone, workers=count).fit(False) for count in (0, 2)]
    assert get_results(runs[0]) == get_results(runs[1]) and get_weights(runs[0]) == get_weights(runs[1])


def write_mnist(root):
    (directory := root / "MNIST" / "raw").mkdir(parents=True)
    for seed, prefix in enumerate(("train", "t10k")):
        for name, array in {
            "images-idx3": create_images((28, 28), seed),
            "labels-idx1": LABELS.astype(np.uint8),
        }.items():
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (directory / f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())


def test_torchvisions_arrays_are_indexed_directly_with_equal_images(tmp_path, monkeypatch):
    write_mnist(tmp_path)
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.13, 0.31)])
    train, test = (torchvision.datasets.MNIST(tmp_path, is_train, transform) for is_train in (True, False))
    expected = torch.stack([image for image, _ in test])
    benchmark = ids.Benchmark.from_datasets(train, test, 4, class_order=range(4))
    monkeypatch.delattr(Image, "fromarray")
    images, labels = next(iter(DataLoader(benchmark.get_dataset(0, "test"), 100)))
    assert torch.equal(images, expected) and labels.tolist() == benchmark.get_dataset(0, "test").targets == list(LABELS)


@pytest.mark.parametrize("name", ["cifar10", "CIFAR-100"])
def test_cifar_loads_from_files_of_its_format(name, tmp_path, monkeypatch):
    dataset_class = torchvision.datasets.CIFAR10 if name == "cifar10" else torchvision.datasets.CIFAR100
    (directory := tmp_path / dataset_class.base_folder).mkdir()
    for seed, (file, _) in enumerate(dataset_class.train_list + dataset_class.test_list):
        entry = {
            "data": create_images((3072,), seed),
            "labels" if name == "cifar10" else "fine_labels": LABELS.tolist(),
        }
        (directory / file).write_bytes(pickle.dumps(entry))
    (directory / dataset_class.meta["filename"]).write_bytes(pickle.dumps({dataset_class.meta["key"]: list("abcd")}))
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    benchmark = ids.Benchmark.from_name(name, tmp_path, class_order="abcd")
    batch = benchmark.batch(benchmark[1].test)
    assert batch.images.shape == (20, 3, 32, 32) and torch.equal(
        (batch.images.mean((1, 2, 3)) * 255 // 50).long(), batch.labels
    )


def test_the_command_line_and_the_launcher_take_datasets(image_directory, tmp_path):
    write_mnist(tmp_path)
    common = "run --strategy erace --online --batch-size 20 --quiet --dataset"
    assert main(f"{common} mnist --data-root {tmp_path} --classes-per-task 3,1 --out {tmp_path}/a".split()) == 0
    assert main(f"{common} {image_directory} --size 8 --classes-per-task 4 --out {tmp_path}/b".split()) == 0
    assert list(ids.Results.open(tmp_path / "a").metrics.classes) == [3, 4]
    assert ids.Results.open(tmp_path / "b").config["benchmark"]["image_shape"] == [3, 8, 8]
    launcher = ids.panels.Launcher()
    launcher.checkboxes["disentangled"].value = False
    launcher.dataset.value = str(image_directory)
    assert "pass size=" in launcher.code_view.value and launcher.launch_button.disabled
    launcher.other.inputs["size"].value = "8"
    assert f"from_name({str(image_directory)!r}, size=8)" in launcher.code
    launcher.close()
