"""Overlapping splits, class numbering and image formats."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset, random_split
from torchvision import transforms
from torchvision.datasets import DatasetFolder, ImageFolder

import idsprites_nb as ids

SHADES = {"a": 40, "b": 120, "c": 200}


def write_folder(root, classes=SHADES):
    for name in classes:
        (root / name).mkdir(parents=True)
        for index in range(4):
            Image.new("L", (4, 4), SHADES[name]).save(root / name / f"{index}.png")
    return root


class Transformed(Dataset):
    def __init__(self, subset):
        self.subset = subset

    def __len__(self):
        return len(self.subset)

    def __getitem__(self, index):
        return self.subset[index]


class Arrays(Dataset):
    def __init__(self, labels, classes, targets=None, seed=None):
        self.labels = list(labels)
        self.classes = classes
        self.targets = self.labels if targets is None else targets
        noise = np.random.default_rng(seed).random((len(self.labels), 4, 4))
        self.data = (np.array(self.labels)[:, None, None] + noise / 10) / 10

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.data[index], self.labels[index]


def test_overlapping_splits_are_refused(tmp_path):
    root = write_folder(tmp_path)
    images = torch.rand(12, 1, 4, 4)
    labels = torch.arange(12) % 3
    tensors = TensorDataset(images, labels)
    samples = list(tensors)
    overlapping = [
        (tensors, tensors),
        (tensors, Subset(tensors, [3, 4, 5])),
        (Subset(tensors, range(8)), Transformed(Subset(tensors, range(6, 12)))),
        (TensorDataset(images[:8], labels[:8]), TensorDataset(images[6:], labels[6:])),
        (samples[:8], samples[6:]),
        (ImageFolder(root), ImageFolder(root, transforms.ToTensor())),
        (ConcatDataset([Subset(ImageFolder(root), range(0, 12, 2))]), Subset(ImageFolder(root), range(3, 12))),
        (
            Subset(Arrays(labels.tolist(), None, seed=0), range(8)),
            Subset(Arrays(labels.tolist(), None, seed=0), range(6, 12)),
        ),
    ]
    for train, test in overlapping:
        with pytest.raises(ValueError, match="train and test overlap"):
            ids.Benchmark.from_datasets(train, test)
    with pytest.raises(ValueError, match="train and validation overlap"):
        ids.Benchmark.from_datasets(samples[:6], samples[6:], validation=samples[3:6])


@pytest.mark.parametrize("seed", range(10))
def test_subsets_are_refused_exactly_when_they_share_a_row(seed):
    rng = np.random.default_rng(seed)
    dataset = TensorDataset(torch.rand(40, 1, 2, 2), torch.zeros(40))
    parts = random_split(dataset, [30, 10], torch.Generator().manual_seed(seed))
    rows = rng.choice(40, 2, replace=False)
    if set(rows) & set(parts[1].indices):
        with pytest.raises(ValueError, match="overlap"):
            ids.Benchmark.from_datasets(Transformed(parts[1]), Subset(dataset, rows))
    else:
        assert ids.Benchmark.from_datasets(Transformed(parts[1]), Subset(dataset, rows)).tasks == 1


def get_shades_by_label(benchmark):
    batch = benchmark.batch(np.concatenate([split for task in benchmark for split in (task.train, task.test)]))
    return set(zip(batch.labels.tolist(), batch.images[:, 0, 0, 0].numpy().round(1).tolist(), strict=True))


def test_a_test_folder_that_lacks_a_class_is_matched_by_name_or_refused(tmp_path):
    train = write_folder(tmp_path / "train")
    test = write_folder(tmp_path / "test", ["b", "c"])
    for wrap in (lambda dataset: ConcatDataset([dataset]), Transformed):
        assert (
            len(get_shades_by_label(ids.Benchmark.from_datasets(wrap(ImageFolder(train)), wrap(ImageFolder(test)), 3)))
            == 3
        )
    shifted_train = ImageFolder(train, target_transform=lambda label: label + 10)
    with pytest.raises(ValueError, match="'b' has label 11 in train and 10 in test"):
        ids.Benchmark.from_datasets(shifted_train, ImageFolder(test, target_transform=lambda label: label + 10), 3)
    corrected = ImageFolder(test, target_transform=lambda label: label + 11)
    assert len(get_shades_by_label(ids.Benchmark.from_datasets(shifted_train, corrected, 3))) == 3


@pytest.mark.parametrize(
    ("labels", "classes", "targets"),
    [
        ([0, 1, 2], ["crane", "crane", "owl"], None),  # ImageNet has two classes of one name
        ([0, 1, 2], ["c", "a", "b"], None),
        ([1, 2, 3], ["N/A", "a", "b", "c"], None),  # EMNIST letters
        ([0, 1, 2], ["a", "b", "c"], torch.zeros(3, 8)),  # QMNIST
    ],
)
def test_class_names_never_change_the_labels(labels, classes, targets):
    train, test = (Arrays(labels, classes, targets) for _ in range(2))
    benchmark = ids.Benchmark.from_datasets(train, test, class_order=range(labels[0], labels[0] + 3))
    shades = sorted(get_shades_by_label(benchmark))
    assert [shade for _, shade in shades] == pytest.approx([label / 10 for label in labels])


def test_class_lists_in_different_orders_are_refused():
    with pytest.raises(ValueError, match="different `classes` lists"):
        ids.Benchmark.from_datasets(Arrays([0, 1], ["b", "a"]), Arrays([0, 1], ["a", "b"]))


def create_image(variant):
    "Return an image of two pixels side by side, black and then a viewer's grey or white, and options to save it."
    if variant in ("RGBA", "LA", "P"):
        image = Image.new("RGBA", (2, 1))
        image.putpixel((0, 0), (0, 0, 0, 255))
        return image.convert(variant), {}, 1.0
    if variant == "exif":
        exif = Image.Exif()
        exif[0x0112] = 6  # rotate clockwise to view
        return Image.fromarray(np.uint8([[102], [0]])), {"exif": exif}, 0.4
    pixels = np.array([[0, 26_214]], {"I;16": "<u2", "I;16B": ">u2", "I": "<i4"}[variant])
    return Image.frombytes(variant, (2, 1), pixels.tobytes()), {}, 0.4


@pytest.mark.parametrize("variant", ["RGBA", "LA", "P", "exif", "I;16", "I;16B", "I"])
@pytest.mark.parametrize("reader", ["pil", "folder", "transformed folder"])
def test_images_are_read_as_a_viewer_shows_them(variant, reader, tmp_path):
    image, options, expected = create_image(variant)
    datasets = []
    for split in ("train", "test"):
        path = tmp_path / split / "a" / ("0.tiff" if variant.startswith("I") else "0.png")
        path.parent.mkdir(parents=True)
        image.save(path, **options)
        transform = transforms.ToTensor() if reader == "transformed folder" else None
        datasets.append([(Image.open(path), 0)] if reader == "pil" else ImageFolder(tmp_path / split, transform))
    benchmark = ids.Benchmark.from_datasets(*datasets)
    assert benchmark.batch(benchmark[0].test).images[0, 0].tolist() == [pytest.approx([0, expected], abs=0.003)]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64])
def test_binary_images_are_black_and_white(dtype):
    datasets = [TensorDataset(torch.eye(3).roll(shift, 0)[None].to(dtype), torch.zeros(1)) for shift in (0, 1)]
    benchmark = ids.Benchmark.from_datasets(*datasets)
    assert torch.equal(benchmark.batch(benchmark[0].train).images[0, 0], torch.eye(3))


def test_one_dark_image_among_others_stays_dark():
    train, test = ([(np.full((2, 2), value, np.uint8), 0) for value in (1, 255)] for _ in range(2))
    benchmark = ids.Benchmark.from_datasets(train, test)
    assert benchmark.batch(benchmark[0].train).images[:, 0, 0, 0].tolist() == pytest.approx([1 / 255, 1])


def test_unreadable_pixels_name_their_cause(tmp_path):
    with pytest.raises(ValueError, match="int64 pixels must be from 0 to 255, got 300"):
        ids.Benchmark.from_datasets([(np.full((2, 2), 300), 0)], [(np.full((2, 2), 300), 0)])
    train, test = (write_folder(tmp_path / split) for split in ("train", "test"))
    normalize = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    with pytest.raises(ValueError, match="Normalize both alike"):
        ids.Benchmark.from_datasets(ImageFolder(train, normalize), ImageFolder(test))
    (train / "b" / "1.png").write_bytes((train / "b" / "1.png").read_bytes()[:45])
    with pytest.raises(ValueError, match=r"b/1\.png\): .*truncated"):
        benchmark = ids.Benchmark.from_datasets(ImageFolder(train), ImageFolder(test), 3)
        benchmark.batch(benchmark[0].train)


def test_own_loaders_are_used_as_they_are(tmp_path):
    roots = [write_folder(tmp_path / split) for split in ("train", "test")]
    for path in list(tmp_path.rglob("*.png")):
        np.save(path.with_suffix(".npy"), np.asarray(Image.open(path)))
    arrays = [DatasetFolder(root, np.load, (".npy",)) for root in roots]
    resized = [ImageFolder(root, loader=lambda path: Image.open(path).resize((2, 2))) for root in roots]
    assert [ids.Benchmark.from_datasets(*pair).image_shape for pair in (arrays, resized)] == [(1, 4, 4), (1, 2, 2)]
