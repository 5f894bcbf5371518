import copy

import numpy as np
import pytest
import torch
from conftest import create_small_strategy
from user_code import Anchored

import idsprites_nb as ids
from idsprites_nb.strategies import Naive


def test_every_built_in_strategy_passes(name):
    ids.check_strategy(create_small_strategy(name))


def test_the_tutorials_strategy_passes():
    ids.check_strategy(Anchored)


class Unseeded(Naive):
    def loss(self, batch):
        return super().loss(batch) * np.random.default_rng().random()


class LostState(Naive):
    transient = frozenset({"step_count"})

    def setup(self):
        super().setup()
        self.step_count = 0

    def loss(self, batch):
        self.step_count += 1
        return super().loss(batch) * self.step_count


class UndetachedTeacher(Naive):
    def before_task(self, task):
        super().before_task(task)
        self.teacher = copy.deepcopy(self.model)

    def loss(self, batch):
        return super().loss(batch) + self.teacher(batch.images).square().mean()


class AdaptsOnTestData(Naive):
    def scores(self, images):
        self.model.backbone[4].running_mean += 1e-6
        return super().scores(images)


class BatchSoftmax(Naive):
    def scores(self, images):
        return torch.softmax(super().scores(images), dim=0)


@pytest.mark.parametrize(
    ("strategy_class", "check", "detail"),
    [
        (Unseeded, "seeding", "two runs with one seed differ"),
        (LostState, "resume", "transient"),
        (UndetachedTeacher, "training", "teacher.backbone.3.weight has a gradient"),
        (AdaptsOnTestData, "evaluation", "scores changes self.model"),
        (BatchSoftmax, "batch independence", "change with its batch"),
    ],
)
def test_each_fault_is_named_and_no_other(strategy_class, check, detail):
    with pytest.raises(AssertionError) as failure:
        ids.check_strategy(strategy_class())
    (line,) = str(failure.value).splitlines()[1:]
    assert line.startswith(f"- {check}: ") and detail in line
