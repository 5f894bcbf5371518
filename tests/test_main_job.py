"""The README's main job with a user's strategy, a frozen pretrained backbone and an ImageFolder, killed and resumed."""

import signal
import subprocess
import sys

import pandas as pd
import torch
import torchvision

import idsprites_nb as ids

PROGRAM = """
import os, random, signal, sys, torch, torchvision, idsprites_nb as ids
from torchvision import transforms

class Anchored(ids.strategies.Replay):
    def setup(self):
        super().setup()
        self.previous = None

    def loss(self, batch):
        if self.seen == 4 and os.getenv("KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        drift = 0 if self.previous is None else (self.model.head.weight[: len(self.previous)] - self.previous) ** 2
        return super().loss(batch) + torch.as_tensor(drift).sum()

    def after_task(self, task):
        super().after_task(task)
        self.previous = self.model.head.weight.detach().clone()

def load_backbone():
    model = torchvision.models.resnet18()
    model.load_state_dict(torch.load("weights.pt"))
    model.fc = torch.nn.Identity()
    return model.eval().requires_grad_(False)

augment = [transforms.RandomCrop(16, padding=2), lambda image: image.rotate(random.uniform(-9, 9))]
train = torchvision.datasets.ImageFolder("train", transforms.Compose([*augment, transforms.ToTensor()]))
benchmark = ids.Benchmark.from_datasets(train, torchvision.datasets.ImageFolder("test"), epochs=2)
run = ids.Run(benchmark, Anchored(buffer_size=12), folder=sys.argv[1], backbone=load_backbone).fit()
torch.save(run.strategy.model.state_dict(), f"{sys.argv[1]}.pt")
"""


def test_a_killed_job_ends_as_the_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = ids.ShapeGrid(6, values=2, size=16)
    for index in range(len(grid)):
        image, label = grid[index]
        (directory := tmp_path / ("train" if index % 4 else "test") / str(label)).mkdir(parents=True, exist_ok=True)
        ids.sheet(image[None]).save(directory / f"{index}.png")
    torch.save(pretrained := torchvision.models.resnet18().state_dict(), "weights.pt")
    (tmp_path / "job.py").write_text(PROGRAM)
    with monkeypatch.context() as patch:
        patch.setenv("KILL", "1")
        assert subprocess.run([sys.executable, "job.py", "resumed"]).returncode == -signal.SIGKILL
    assert ids.Results.open("resumed").done == 1
    for name in ("resumed", "unbroken"):
        subprocess.run([sys.executable, "job.py", name], check=True)
    resumed, unbroken = (
        ids.Results.open(name).metrics.drop(columns=["train_seconds", "eval_seconds"])
        for name in ("resumed", "unbroken")
    )
    pd.testing.assert_frame_equal(resumed, unbroken, check_exact=True)
    weights = torch.load("resumed.pt")
    torch.testing.assert_close(weights, torch.load("unbroken.pt"), rtol=0, atol=0)
    assert torch.equal(weights["backbone.bn1.running_var"], pretrained["bn1.running_var"])
