"""A directory's results are returned only for the code, weights and data that made them."""

import functools
import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import get_results, read_files
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from user_code import create_mlp, create_samples

import idsprites_nb as ids
from idsprites_nb.cli import main

PROGRAM = """
import argparse, math, torch, torch.nn.functional as F, idsprites_nb as ids
from torch import nn
SMOOTHING = 0.1
args = argparse.Namespace(scale=2.0, out="a")
history = []
def scale(x, power=1):
    return args.scale * x**power
class Gate(nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.slope = slope
    def forward(self, x):
        return x * self.slope
class Mine(ids.strategies.Naive):
    shape: object = lambda x: x + 0.0
    WEIGHT = 1.5
    @torch.no_grad()
    def after_task(self, task):
        history.append(task.index)
        self.model.head.bias.mul_(0.9)
    def loss(self, batch):
        loss = F.cross_entropy(self.model(batch.images), batch.labels, label_smoothing=SMOOTHING)
        return self.WEIGHT * self.shape(scale(loss))
def backbone():
    return nn.Sequential(nn.Flatten(), nn.Linear(432, 8), Gate(0.5), nn.Dropout(0.1))
"""


def create_program_run(folder, source=PROGRAM, **kwargs):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return ids.Run(ids.toys.benchmark(), namespace["Mine"](), folder=folder, backbone=namespace["backbone"], **kwargs)


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    return create_program_run(tmp_path_factory.mktemp("saved")).step().folder


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return self.WEIGHT *", "return 2 * self.WEIGHT *", "code of Mine.loss changed"),
        ("WEIGHT = 1.5", "WEIGHT = 2.5", "code of Mine.WEIGHT changed"),
        ("SMOOTHING = 0.1", "SMOOTHING = 0.2", "code of SMOOTHING changed"),
        ("x**power", "x**power + 1", "code of scale changed"),
        ("power=1", "power=2", "code of scale changed"),
        ("scale=2.0", "scale=3.0", "code of args.scale changed"),
        ("x + 0.0", "x * 3.0", "code of Mine.shape changed"),
        ("mul_(0.9)", "mul_(0.8)", "code of Mine.after_task changed"),
        ("x * self.slope", "x + self.slope", "code of Gate.forward changed"),
        ("Gate(0.5)", "Gate(0.7)", "backbone layers changed"),
        ("Dropout(0.1)", "Dropout(0.2)", "backbone layers changed"),
    ],
)
def test_an_edit_is_refused_by_name(old, new, message, saved_directory):
    before = read_files(saved_directory)
    with pytest.raises(ids.FolderError, match=message):
        create_program_run(saved_directory, PROGRAM.replace(old, new))
    assert read_files(saved_directory) == before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    def loss(self, batch):\n", '    # a comment\n\n    def loss(self, batch):\n        "A docstring."\n'),
        ("batch.labels, label_smoothing=SMOOTHING)", "\n batch.labels,\n label_smoothing=SMOOTHING,\n)"),
        ('out="a"', 'out="b"'),
        ("history = []", "history = [0, 1, 2]\nUNUSED = 3"),
    ],
)
def test_comments_formatting_logs_and_unused_values_are_no_mismatch(old, new, saved_directory):
    assert old in PROGRAM and create_program_run(saved_directory, PROGRAM.replace(old, new)).done == 1


def test_a_new_process_is_no_mismatch(saved_directory):
    run = f"ids.Run(ids.toys.benchmark(), Mine(), folder={str(saved_directory)!r}, backbone=backbone)"
    subprocess.run([sys.executable, "-c", f"{PROGRAM}assert {run}.done == 1"], check=True)


def test_a_new_attribute_of_a_torch_layer_is_no_mismatch(saved_directory, monkeypatch):
    reset_parameters = nn.Linear.reset_parameters

    def upgraded(self):
        self.added_in_a_later_version = True
        torch.rand(3)
        reset_parameters(self)

    monkeypatch.setattr(nn.Linear, "reset_parameters", upgraded)
    assert create_program_run(saved_directory).done == 1


def test_accept_code_change_resumes_and_records_it_but_accepts_nothing_else(tmp_path):
    create_program_run(tmp_path).step()
    edited = PROGRAM.replace("        return self.WEIGHT", "        str(loss)\n        return self.WEIGHT")
    resumed = create_program_run(tmp_path, edited, accept_code_change=True).fit(progress=False)
    assert get_results(resumed) == get_results(create_program_run(None).fit(progress=False))
    expected = [{"finished_tasks": 1, "changed": ["code of Mine.loss"]}]
    assert create_program_run(tmp_path, edited).header["code_changes"] == expected
    with pytest.raises(ids.FolderError, match="backbone layers"):
        create_program_run(tmp_path, edited.replace("Gate(0.5)", "Gate(1)"), accept_code_change=True)


def test_overwrite_starts_again_and_keeps_other_files(tmp_path, capsys):
    ids.toys.run("naive", tmp_path).fit(progress=False)
    (tmp_path / "notes.txt").write_text("mine")
    ids.toys.run("naive", tmp_path).fit(progress=False)
    assert "Loaded 3 finished tasks" in capsys.readouterr().err
    with pytest.raises(ValueError, match="backbone must turn"):
        ids.Run(ids.toys.benchmark(), "naive", folder=tmp_path, backbone=create_mlp, overwrite=True)
    assert ids.Results.open(tmp_path).done == 3
    run = create_program_run(tmp_path, overwrite=True)
    assert run.done == 0 and get_results(run.step()) == get_results(create_program_run(None).step())
    assert (tmp_path / "notes.txt").exists() and not capsys.readouterr().err


def test_overwrite_refuses_a_directory_that_is_not_a_run(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(ids.FolderError):
        create_program_run(tmp_path, overwrite=True)
    assert (tmp_path / "run.json").read_text() == "{}"


def test_the_command_line_overwrites_only_when_asked(tmp_path):
    arguments = ["run", "--strategy", "moments", "--tasks", "1", "--quiet", "--out", str(tmp_path)]
    assert [main([*arguments, *extra]) for extra in ([], ["--seed=1"], ["--seed=1", "--overwrite"])] == [0, 2, 0]
    assert ids.Results.open(tmp_path).config["seed"] == 1


def test_a_directory_without_a_finished_task_accepts_corrected_code(tmp_path):
    with pytest.raises(ZeroDivisionError):
        create_program_run(tmp_path, PROGRAM.replace("x**power", "(1 / 0)")).step()
    assert ids.Results.open(tmp_path).status == "failed"
    assert create_program_run(tmp_path).step().done == 1 and ids.Results.open(tmp_path).status == "unfinished"


@pytest.mark.parametrize("tensor_name", ["conv1.weight", "bn1.running_mean"])
def test_other_pretrained_weights_or_buffers_are_refused(tensor_name, tmp_path):
    weights = ids.ResNet18(12, seed=0).to_torchvision()

    def create_run():
        benchmark = ids.toys.benchmark(epoch_size=4)
        return ids.Run(benchmark, "naive", 0, tmp_path, backbone=lambda: ids.ResNet18(12).load_torchvision(weights))

    assert create_run().step().done == create_run().done == 1
    weights[tensor_name] = weights[tensor_name] + 0.01
    with pytest.raises(ids.FolderError, match="backbone weights changed"):
        create_run()


def test_weights_that_setup_loads_from_a_file_are_checked(tmp_path):
    class Pretrained(ids.strategies.Naive):
        def setup(self):
            super().setup()
            self.model.backbone[3].load_state_dict(torch.load(tmp_path / "layer.pt"))

    torch.save(nn.Linear(108, 32).state_dict(), tmp_path / "layer.pt")
    assert ids.toys.run(Pretrained(), tmp_path / "run").step().done == ids.toys.run(Pretrained(), tmp_path / "run").done
    torch.save(nn.Linear(108, 32).state_dict(), tmp_path / "layer.pt")
    with pytest.raises(ids.FolderError, match="weights after setup changed"):
        ids.toys.run(Pretrained(), tmp_path / "run")


def test_another_weight_decay_in_one_parameter_group_is_refused(tmp_path):
    def create_optimizer(parameters, lr, decay):
        return torch.optim.SGD([{"params": parameters[:-2], "weight_decay": decay}, {"params": parameters[-2:]}], lr)

    def create_run(decay):
        optimizer = functools.partial(create_optimizer, decay=decay)
        return ids.Run(ids.toys.benchmark(), "naive", 0, tmp_path, backbone=ids.toys.backbone, optimizer=optimizer)

    create_run(0.1).step()
    with pytest.raises(ids.FolderError, match="weight_decay of optimizer group 0"):
        create_run(0.2)


class Augmented(torch.utils.data.Dataset):
    def __init__(self, images, labels, draw):
        self.images = images
        self.labels = labels
        self.draw = draw
        self.read_count = 0

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        self.read_count += 1
        return self.images[index] * (0.5 if self.draw() < 0.1 else 1), self.labels[index]


def create_data_run(train, folder, test=None):
    benchmark = ids.Benchmark.from_datasets(train, test or create_samples([4] * 4, 1), epochs=1, check_ranges=False)
    return ids.Run(benchmark, "replay", folder=folder, backbone=create_mlp)


@pytest.mark.parametrize(
    "create_draw", [lambda: random.random, lambda: np.random.rand, lambda: np.random.default_rng().random]
)
def test_one_changed_pixel_is_refused_and_a_random_transform_is_not(create_draw, tmp_path):
    images = torch.rand(200, 1, 6, 6)

    def create_run(folder):
        return create_data_run(Augmented(images, [0, 1, 2, 3] * 50, create_draw()), folder)

    create_run(tmp_path).step()
    assert get_results(create_run(tmp_path).fit(progress=False)) == get_results(create_run(None).fit(progress=False))
    images[101, 0, 3, 3] += 1e-3
    with pytest.raises(ids.FolderError, match="train images changed"):
        create_run(tmp_path)


def test_other_binary_images_are_refused(tmp_path):
    labels = torch.arange(40) % 4
    create_data_run(TensorDataset(torch.randint(2, (40, 6, 6)), labels), tmp_path).step()
    with pytest.raises(ids.FolderError, match="train images changed"):
        create_data_run(TensorDataset(torch.randint(2, (40, 6, 6)), labels), tmp_path)


def test_an_image_folder_survives_a_copy_and_not_an_edit(tmp_path, monkeypatch):
    for index in range(80):
        path = tmp_path / "data" / ("test" if index < 8 else "train") / "abcd"[index % 4] / f"{index}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (6, 6), 3 * index).save(path)

    def create_benchmark(root, mean=0.5):
        transform = transforms.Compose([transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize(mean, 1)])
        return ids.Benchmark.from_datasets(
            *(ImageFolder(root / split, transform) for split in ("train", "test")), epochs=1, check_ranges=False
        )

    def create_run(benchmark):
        return ids.Run(benchmark, "naive", folder=tmp_path / "run", backbone=create_mlp)

    create_run(create_benchmark(tmp_path / "data")).step()
    moved = shutil.copytree(tmp_path / "data", tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "data")
    benchmark = create_benchmark(moved)
    with monkeypatch.context() as patch:
        patch.delattr(Image, "open")  # nothing may be decoded
        assert create_run(benchmark).done == 1
    with pytest.raises(ids.FolderError, match="train dataset or its transform"):
        create_run(create_benchmark(moved, mean=0.4))
    Image.new("L", (6, 6), 1).save(moved / "train" / "b" / "41.bmp")  # the same size in bytes
    with pytest.raises(ids.FolderError, match="train images changed"):
        create_run(create_benchmark(moved))


def test_a_dataset_that_builds_its_own_paths_is_identified_by_its_samples(tmp_path):
    class Numbered(torch.utils.data.Dataset):
        def __init__(self, root):
            self.root = root

        def __len__(self):
            return 8

        def __getitem__(self, index):
            return np.load(self.root / f"{index}.npy"), index % 4

    (root := tmp_path / "data").mkdir()
    for index in range(8):
        np.save(root / f"{index}.npy", np.random.rand(6, 6))
    create_data_run(Numbered(root), tmp_path / "run").step()
    assert create_data_run(Numbered(shutil.copytree(root, tmp_path / "copy")), tmp_path / "run").done == 1
    np.save(root / "5.npy", np.random.rand(6, 6))
    with pytest.raises(ids.FolderError, match="train images changed"):
        create_data_run(Numbered(root), tmp_path / "run")


@pytest.mark.parametrize("file", ["states/000000.pt", "tasks/000000.npz"])
def test_a_file_of_another_run_is_refused(file, tmp_path):
    for seed in (0, 1):
        ids.toys.run("naive", tmp_path / str(seed), seed).step()
    shutil.copy(tmp_path / "1" / file, tmp_path / "0" / file)
    with pytest.raises(ids.FolderError, match="belongs to another run"):
        ids.toys.run("naive", tmp_path / "0")


def test_auto_precision_is_saved_resolved_and_kept_on_resume(tmp_path, monkeypatch):
    ids.toys.run("naive", tmp_path).step()
    assert json.loads((tmp_path / "run.json").read_text())["config"]["training"]["precision"] == "float32"
    monkeypatch.setattr("idsprites_nb.runs.run.select_precision", lambda device: "bfloat16")
    assert ids.toys.run("naive").strategy.model.use_bfloat16
    assert not ids.toys.run("naive", tmp_path).strategy.model.use_bfloat16


def test_an_older_run_object_keeps_the_states_that_another_kept(tmp_path):
    older = ids.toys.run("naive", tmp_path)
    ids.Run(older.benchmark, "naive", 0, tmp_path, backbone=ids.toys.backbone, keep_models=True).step().step()
    older.fit(progress=False)
    assert len(list((tmp_path / "states").iterdir())) == 3
