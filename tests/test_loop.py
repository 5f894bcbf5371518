"""The training loop keeps the user's choices of modes, parameters, rates and seeds."""

import functools
import random

import numpy as np
import pytest
import torch
from conftest import create_small_strategy, get_results, get_weights
from torch import nn
from user_code import create_mlp, create_samples

import idsprites_nb as ids
from idsprites_nb.strategies import Naive


def create_benchmark(sample_counts=(16,) * 6, **kwargs):
    train = create_samples(sample_counts, 0)
    test = create_samples([4] * len(sample_counts), 1)
    return ids.Benchmark.from_datasets(train, test, **{"epochs": 2, "batch_size": 8} | kwargs)


def fit(strategy, benchmark=None, backbone=create_mlp, **kwargs):
    return ids.Run(benchmark or create_benchmark(), strategy, backbone=backbone, **kwargs).fit(progress=False)


def create_backbone_with_pinned_statistics():
    backbone = create_mlp()
    backbone[2].eval()
    return backbone


class FreezeInHook(Naive):
    def before_task(self, task):
        super().before_task(task)
        self.model.backbone.eval().requires_grad_(False)


class PinInFirstTask(Naive):
    def before_task(self, task):
        super().before_task(task)
        if not task.index:
            self.model.backbone[2].eval()


class LeavesEvaluationMode(Naive):
    def before_task(self, task):
        super().before_task(task)
        self.model.eval()


@pytest.mark.parametrize(
    ("strategy", "backbone", "is_frozen"),
    [
        ("naive", lambda: create_mlp().eval().requires_grad_(False), True),
        ("replay", lambda: create_mlp().requires_grad_(False), True),
        ("naive", create_backbone_with_pinned_statistics, True),
        (FreezeInHook, create_mlp, True),
        (PinInFirstTask, create_mlp, True),
        ("naive", lambda: create_mlp().eval(), False),
        (LeavesEvaluationMode, create_mlp, False),
    ],
)
def test_batchnorm_statistics_change_only_if_not_frozen(strategy, backbone, is_frozen, tmp_path):
    ids.Run(create_benchmark(), strategy, 0, tmp_path, backbone=backbone).step()
    run = fit(strategy, backbone=backbone, folder=tmp_path)
    assert run.strategy.model.backbone[2].running_mean.any() != is_frozen
    assert run.metrics.train_samples[0] == 64


def test_each_hook_runs_in_its_documented_mode():
    modes = {}

    def record_mode(name):
        def hook(self, *args):
            modes.setdefault(name, set()).add(self.model.backbone.training)
            return getattr(Naive, name)(self, *args)

        return hook

    training = ["before_task", "epoch", "plan_batch", "extend", "prepare_batch", "loss", "before_step", "after_step"]
    expected = {name: {True} for name in [*training, "observe_batch"]} | {"after_task": {False}, "scores": {False}}
    run = fit(type("Recording", (Naive,), {name: record_mode(name) for name in expected}))
    assert modes == expected and not run.strategy.model.training


def test_a_gradient_beside_the_model_is_an_error_and_one_inside_it_is_stepped():
    class Projected(Naive):
        is_attached: bool = False

        def setup(self):
            super().setup()
            self.projector = nn.Linear(24, 1)
            if self.is_attached:
                self.model.projector = self.projector

        def loss(self, batch):
            return super().loss(batch) + self.projector(self.model.features(batch.images)).square().mean()

    with pytest.raises(ValueError, match=r"Projected\.projector\.weight has a gradient but is in no optimizer"):
        fit(Projected())
    run = ids.Run(create_benchmark(), Projected(is_attached=True), backbone=create_mlp)
    before = run.strategy.projector.weight.clone()
    assert not torch.equal(run.step().strategy.projector.weight, before)


def test_a_parameter_that_the_optimizer_function_omits_is_an_error():
    with pytest.raises(ValueError, match=r"backbone\.1\.weight has a gradient"):
        fit("naive", optimizer=lambda parameters, lr: torch.optim.SGD(parameters[-2:], lr))


@pytest.mark.parametrize("base", [Naive, ids.strategies.EWC, ids.strategies.SI])
def test_a_layer_that_is_unfrozen_within_a_task_is_stepped(base):
    class Warmup(base):
        def before_task(self, task):
            self.model.backbone.requires_grad_(False)
            super().before_task(task)

        def after_step(self, batch):
            self.model.backbone.requires_grad_(True)

    run = ids.Run(create_benchmark(), Warmup(), backbone=create_mlp)
    before = run.strategy.model.backbone[1].weight.clone()
    backbone = run.step().step().strategy.model.backbone
    assert not torch.equal(backbone[1].weight, before) and backbone[2].running_mean.any()


def test_the_optimizers_own_rate_is_used_or_refused():
    expected = get_weights(fit("naive", optimizer=torch.optim.SGD, lr=0.1))
    for optimizer in (functools.partial(torch.optim.SGD, lr=0.1), lambda parameters: torch.optim.SGD(parameters, 0.1)):
        assert get_weights(fit("naive", optimizer=optimizer)) == expected
        with pytest.raises(ValueError, match=r"lr=0\.01 conflicts"):
            fit("naive", optimizer=optimizer, lr=0.01)


def test_a_rate_that_the_optimizer_changes_is_not_replaced():
    rates = []

    def halve_rate(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.param_groups[0]["lr"] /= 2

    def create_optimizer(parameters, lr):
        optimizer = torch.optim.SGD(parameters, lr)
        optimizer.register_step_post_hook(halve_rate)
        return optimizer

    fit("naive", optimizer=create_optimizer, schedule="constant", lr=0.4)
    assert rates[:3] == [0.4, 0.2, 0.1]
    with pytest.raises(ValueError, match="schedule must be 'constant'"):
        fit("naive", optimizer=create_optimizer)


def test_numpy_and_random_follow_the_seed_and_are_restored():
    class Noisy(Naive):
        def loss(self, batch):
            return super().loss(batch) * (random.random() + np.random.rand())

    before = random.getstate(), np.random.get_state()[1].tolist()
    expected = get_weights(fit(Noisy()))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    random.seed(5)
    np.random.seed(5)
    assert get_weights(fit(Noisy())) == expected


def test_resnet_as_a_backbone_follows_the_runs_seed():
    def get_stem(seed):
        return ids.Run(
            ids.toys.benchmark(), "naive", seed, backbone=lambda: ids.ResNet18(12)
        ).strategy.model.backbone.conv1.weight

    assert torch.equal(get_stem(0), get_stem(0)) and not torch.equal(get_stem(0), get_stem(1))


@pytest.mark.parametrize("name", ["replay", "disentangled"])
def test_an_extension_between_evaluations_equals_an_unbroken_run(name, tmp_path):
    fields = {"eval_every": 3, "test_cap": 90, "epochs": 2}
    expected = get_results(ids.toys.run(name, tasks=9, **fields).fit(progress=False))
    short = ids.toys.run(name, tmp_path, tasks=4, **fields).fit(progress=False)
    assert short.metrics.accuracy.notna().iloc[-1]
    short.add_tasks(1).fit(progress=False)
    assert get_results(ids.toys.run(name, tmp_path, tasks=9, **fields).fit(progress=False)) == expected
    assert get_results(ids.Results.open(tmp_path)) == expected


class FixedHead(Naive):
    def setup(self):
        super().setup()
        self.model.head.grow(self.context.benchmark.n_classes, seed=0)


@pytest.mark.parametrize("strategy", [Naive(active="all"), FixedHead()])
def test_a_run_that_depends_on_its_length_cannot_be_extended(strategy, tmp_path):
    run = ids.toys.run(strategy, tmp_path, tasks=1).add_tasks(1).step()
    assert len(run.strategy.model.head.bias) == 6
    for extended in (run, ids.toys.run(strategy, tmp_path, tasks=2)):
        with pytest.raises(ValueError, match="cannot be extended"):
            extended.add_tasks(1)
    with pytest.raises(ids.FolderError, match="tasks: saved=2, requested=3"):
        ids.toys.run(strategy, tmp_path, tasks=3)


def test_a_buffer_that_is_filled_after_each_step_is_replayed_at_once():
    class OnlineReplay(ids.strategies.Replay):
        def after_step(self, batch):
            self.buffer.add_samples(batch.ids[:8], self.rng)

    assert fit(OnlineReplay()).metrics.train_samples[0] == 2 * 64 - 8


def test_agem_trains_a_backbone_that_skips_layers():
    class LayerDrop(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = create_mlp()
            self.block = nn.Linear(24, 24)

        def forward(self, images):
            features = self.stem(images)
            return features if self.training and random.random() < 0.5 else features + self.block(features)

    assert fit("agem", backbone=LayerDrop).metrics.loss.notna().all()


@pytest.mark.parametrize("name", ["naive", "gdumb", "icarl", "derpp", "ewc"])
@pytest.mark.parametrize("sample_counts", [(16, 16, 1), (1, 1, 16)])
def test_classes_and_tasks_of_one_sample_train(name, sample_counts):
    run = fit(create_small_strategy(name), create_benchmark(sample_counts, class_order=torch.arange(3)))
    assert run.done == 2 and (name != "gdumb" or set(run.labels(run.buffer())) == {0, 1, 2})


def test_icarl_balances_its_buffer_when_some_classes_are_small():
    run = fit(ids.strategies.ICaRL(buffer_size=40), create_benchmark((2, 40, 2, 40), class_order=range(4)))
    assert [np.bincount(run.labels(run.buffer(task))).tolist() for task in (0, 1)] == [[2, 38], [2, 18, 2, 18]]


def test_backbone_outputs_and_torchscript():
    class Auxiliary(nn.Flatten):
        def forward(self, images):
            return (images.flatten(1), None) if self.training else images.flatten(1)

    assert get_weights(fit("naive", backbone=Auxiliary)) == get_weights(fit("naive", backbone=nn.Flatten))
    with pytest.raises(ValueError, match="TorchScript"):
        fit("naive", backbone=torch.jit.script(create_mlp()))


def test_per_sample_gradients_through_torch_func_equal_a_loop():
    network = ids.ResNet18(32, seed=0).eval()
    images = torch.rand(2, 3, 32, 32)

    def compute_loss(parameters, image):
        return torch.func.functional_call(network, parameters, image[None]).square().mean()

    parameters = dict(network.named_parameters())
    gradients = torch.func.vmap(torch.func.grad(compute_loss), (None, 0))(parameters, images)
    expected = torch.autograd.grad(compute_loss(parameters, images[1]), list(parameters.values()))
    for actual, reference in zip(gradients.values(), expected, strict=True):
        assert (actual[1] - reference).norm() <= 1e-2 * reference.norm()


def test_a_benchmark_subclass_whose_tasks_share_classes_is_refused():
    class Repeating(ids.Benchmark):
        def task(self, index):
            return super().task(0)

    toy = ids.toys.benchmark()
    with pytest.raises(ValueError, match="differs from its scenario"):
        fit("naive", Repeating(toy.source, toy.scenario.options, toy.training), ids.toys.backbone)
