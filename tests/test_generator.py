import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader

import idsprites_nb as ids
from idsprites_nb.memory.buffer import Reservoir
from idsprites_nb.memory.eviction import EVICTION_POLICIES


@pytest.mark.parametrize("seed", range(12))
def test_coverage_matches_a_supersampled_polygon_even_when_clipped(seed):
    rng = np.random.default_rng(seed)
    outline = ids.sample_shapes(1, seed)
    size = int(rng.integers(5, 50))
    scale = rng.uniform(0.4, 3)
    angle = rng.uniform(0, 7)
    (x, y) = rng.uniform(-0.6, 1.6, 2)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    points = 32 * size * (0.45 * scale * rotation @ outline[0] + 0.25 + 0.5 * np.array([[x], [y]]))
    large = Image.new("F", (32 * size, 32 * size))
    ImageDraw.Draw(large).polygon(points.T.flatten().tolist(), fill=1)
    options = {"size": size, "channels": 1, "marker": False, "background": "black"}
    batch = ids.render(outline, scale, angle, [0.5, x], [0.5, y], **options)  # the first must leave nothing behind
    assert np.abs(batch[1, 0].numpy() - np.asarray(large.reduce(32))).max() < 0.08
    hard = ids.render(outline, scale, angle, x, y, antialias=False, **options)
    assert (hard[0, 0].numpy() != np.asarray(large)[16::32, 16::32]).sum() <= 0.15 * size


def test_the_marker_is_the_half_with_positive_x_and_winding_does_not_matter():
    square = np.array([[[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]]])
    image = ids.render(square, size=40)[0, 0]
    assert [image[20, 15], image[20, 25], image[0, 0]] == pytest.approx([1, 0, 169 / 255])
    assert ids.render(square, orientation=np.pi / 2, size=40)[0, 0, 25, 20] == 0  # y points down
    assert torch.equal(ids.render(square[..., ::-1], size=40)[0, 0], image)


def test_extreme_outlines_stay_in_range():
    rng = np.random.default_rng(0)
    for magnitude in (0, 1e-9, 1, 30, 1e30):
        images = ids.render(magnitude * rng.normal(size=(20, 2, 9)), x=rng.normal(size=20), size=13)
        assert images.min() >= 0 and images.max() <= 1


def test_one_channel_is_the_mean_of_three():
    outlines = ids.sample_shapes(3)
    grey, color = (ids.render(outlines, color="tomato", channels=channels) for channels in (1, 3))
    assert torch.allclose(grey, color.mean(1, keepdim=True), atol=1e-6)


@pytest.mark.parametrize("dataset_class", [ids.ShapeGrid, ids.ShapeStream])
def test_workers_yield_the_same_samples_with_the_right_labels(dataset_class):
    dataset = dataset_class(5, size=16, factors=True, colors=["white", "red"])
    seen = []
    for workers in (0, 2):
        batches = list(itertools.islice(DataLoader(dataset, 20, num_workers=workers), 4))
        for images, labels, factors in batches:
            assert torch.equal(images, ids.render(ids.sample_shapes(5)[labels], **factors, size=16))
        seen.append(sorted(image.numpy().tobytes() for images, _, _ in batches for image in images))
    assert seen[0] == seen[1] and len(set(seen[0])) == 80


@pytest.mark.parametrize("preset", ["quick", "wide", "paper", "collas"])
@pytest.mark.parametrize("poses", ["grid", "between", "outside"])
def test_splits_are_disjoint_repeatable_and_correctly_labelled(preset, poses):
    benchmark = ids.Benchmark.preset(preset, tasks=3, test_poses=poses, seed=4)
    for task, again in zip(benchmark, benchmark.replace(tasks=50), strict=False):
        splits = [task.train, task.validation, task.test]
        assert (
            len(np.unique(np.concatenate(splits))) == sum(map(len, splits)) == 10 * benchmark.shapes.options.cell_count
        )
        assert np.array_equal(task.test, again.test) and np.array_equal(task.train, again.train)
        batch = benchmark.batch(task.test[::50])
        options = {key: getattr(benchmark.shapes.options, key) for key in ("size", "box", "travel")}
        redrawn = ids.render(ids.sample_shapes(30, seed=4)[batch.labels], **benchmark.factors(batch.ids), **options)
        assert torch.equal(batch.images, redrawn) and set(batch.labels.tolist()) <= set(task.classes)
    trained, tested = (benchmark.factors(part)["scale"] for part in (task.train, task.test))
    assert np.isin(tested, trained).all() if poses == "grid" else not np.isin(tested, trained).any()
    assert ((tested < 0.5) | (tested > 1)).all() == (poses == "outside")


def test_own_outlines_make_a_benchmark():
    outlines = ids.sample_shapes(25, seed=9)
    benchmark = ids.Benchmark.preset("quick", outlines=outlines)
    assert [len(task.classes) for task in benchmark] == [10, 10, 5]
    assert np.array_equal(benchmark.outlines([24]), outlines[24:])


@pytest.mark.parametrize("seed", range(20))
def test_balanced_counts_differ_by_one_unless_a_class_ran_out(seed):
    rng = np.random.default_rng(seed)
    buffer = Reservoir(int(rng.integers(1, 150)), lambda ids: ids // 100)
    sizes = rng.integers(1, 60, 12)
    for label, size in enumerate(sizes):
        before = buffer.ids
        buffer.add(100 * label + np.arange(size), rng.random(size))
        counts = np.bincount(buffer.ids // 100, minlength=label + 1)
        offered = sizes[: label + 1]
        assert len(set(buffer.ids)) == min(buffer.capacity, offered.sum())
        assert ((counts >= counts.max() - 1) | (counts == offered)).all()
        assert np.isin(buffer.ids[buffer.ids < 100 * label], before).all()


@pytest.mark.parametrize("policy", list(EVICTION_POLICIES))
def test_each_sample_is_equally_likely_to_stay(policy):
    rng = np.random.default_rng(0)
    kept = np.zeros(40)
    for _ in range(1500):
        buffer = Reservoir(10, lambda ids: ids // 20, eviction=EVICTION_POLICIES[policy])
        for part in np.arange(40).reshape(4, 10):
            buffer.add(part, rng.random(10))
        kept[buffer.ids] += 1
    assert np.abs(kept / 1500 - 0.25).max() < 0.045


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ids.Benchmark.preset("quik"), "quik.*quick, wide, paper, collas"),
        (lambda: ids.Benchmark.preset("quick", tasks=0), "tasks must be an integer from 1"),
        (lambda: ids.Benchmark.preset("quick", tasks=2.5), "tasks must be an integer"),
        (lambda: ids.Benchmark.preset("quick", test_share=0.6, validation_share=0.6), "test_share and validation"),
        (lambda: ids.Benchmark.preset("quick", values=32, classes_per_task=100), "samples per task"),
        (lambda: ids.render(ids.sample_shapes(2), orientation=[0, float("nan")]), "orientation must be finite"),
        (lambda: ids.render(ids.sample_shapes(2)[0]), r"\(n, 2, points\)"),
        (lambda: ids.render(ids.sample_shapes(2), sise=3), "Did you mean 'size'"),
        (lambda: ids.render(ids.sample_shapes(100), size=8000), "the limit is"),
        (lambda: ids.sample_shapes(3, seed=-1), "seed must be"),
        (lambda: ids.strategies.Replay(buffer_size=-1), "buffer_size must be"),
        (lambda: ids.Run(ids.toys.benchmark(), "naive", lr=float("nan")), "lr must be"),
        (lambda: ids.Run(ids.toys.benchmark(), "naive", epoch=2), "Did you mean 'epochs'"),
        (lambda: ids.Run(ids.toys.benchmark(), ids.strategies.SI(reset="model")), "reset must be"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
