"""Faults that other continual-learning tools have shipped, tried on every strategy they can apply to."""

import copy
import functools
import itertools
import threading

import numpy as np
import pytest
import torch
from conftest import create_small_strategy, get_results, get_weights

import idsprites_nb as ids
from idsprites_nb.networks.modes import evaluation_mode
from idsprites_nb.strategies.base import get_buffer_ids, get_strategy_modules
from idsprites_nb.strategies.context import Context

STRATEGIES = ids.strategies.STRATEGIES
BUFFERED = [name for name, strategy_class in STRATEGIES.items() if "buffer_size" in strategy_class.get_option_specs()]
CLOSED_FORM = ["ncm", "slda", "ranpac"]
EXEMPLAR_BASED = ["contrastive", "disentangled", "iterative", "moments"]
CLASSIFIERS = [name for name in STRATEGIES if name not in CLOSED_FORM + EXEMPLAR_BASED]
REGULARIZERS = ["lwf", "si", "ewc"]


def fit(strategy, **fields):
    return ids.toys.run(strategy, **fields).fit(progress=False)


def record_fetches(monkeypatch):
    batches = []
    fetch = Context.fetch

    def record_fetch(self, ids):
        batches.append((fetch(self, ids), torch.is_grad_enabled()))
        return batches[-1][0]

    monkeypatch.setattr(Context, "fetch", record_fetch)
    return batches


def test_equal_seeds_agree_and_different_ones_do_not(name):
    first = fit(create_small_strategy(name))
    second = ids.toys.run(create_small_strategy(name))
    for seed in range(3):
        torch.manual_seed(seed)
        expected = torch.get_rng_state()
        second.step()
        assert torch.equal(torch.get_rng_state(), expected)
    assert get_results(first) == get_results(second) and get_weights(first) == get_weights(second)
    assert get_results(fit(create_small_strategy(name), seed=1)) != get_results(first)
    if name != "moments":
        reseeded = ids.Run(
            first.benchmark, create_small_strategy(name), seed=1, backbone=ids.toys.select_backbone(name)
        ).fit(progress=False)
        assert get_weights(reseeded) != get_weights(first)


def test_every_sample_has_its_own_label_and_no_test_sample_is_trained_on(name, monkeypatch):
    batches = record_fetches(monkeypatch)
    run = fit(create_small_strategy(name))
    benchmark = run.benchmark
    trained_ids = np.concatenate([np.empty(0, int), *(batch.ids for batch, training in batches if training)])
    assert batches and (name == "moments" or np.isin(benchmark[2].train, trained_ids).any())
    held_out = np.concatenate([part for task in benchmark for part in (task.test, task.validation)])
    for batch, training in batches:
        assert torch.equal(
            batch.images, benchmark.render(benchmark.outlines(batch.labels), **benchmark.factors(batch.ids))
        )
        assert not (training and np.isin(batch.ids, held_out).any())
    for task in range(3):
        assert not np.isin(run.buffer(task), held_out).any()
    assert np.array_equal(run.buffer(), np.sort(get_buffer_ids(run.strategy)))


@pytest.mark.parametrize("name", BUFFERED)
def test_old_labels_appear_in_later_batches(name, monkeypatch):
    run = (
        ids.toys.run(create_small_strategy(name, fisher_samples=1) if name == "ewc" else create_small_strategy(name))
        .step()
        .step()
    )
    batches = record_fetches(monkeypatch)
    run.step()
    assert set(torch.cat([batch.labels for batch, training in batches if training]).tolist()) == set(range(9))
    assert run.metrics.memory_bytes.iloc[-1] == 40 * 3 * 12 * 12 * 4


def isolate_generator(after_task):
    "Return EWC's `after_task` with the buffer filled as if the Fisher pass had drawn nothing."

    def wrapped(self, task):
        buffer, rng = copy.deepcopy((self.buffer, self.rng))
        after_task(self, task)
        buffer.add_samples(task.train, rng)
        self.buffer.load_state_dict(buffer.state_dict())

    return wrapped


@pytest.mark.parametrize("name", REGULARIZERS)
@pytest.mark.parametrize(("baseline", "size"), [("naive", 0), ("replay", 40)])
def test_strength_zero_is_the_plain_strategy_exactly_and_more_is_not(name, baseline, size, monkeypatch):
    if name == "ewc":  # the Fisher pass draws random numbers before the buffer does
        monkeypatch.setattr(ids.strategies.EWC, "after_task", isolate_generator(ids.strategies.EWC.after_task))
    expected = get_weights(fit(create_small_strategy(baseline)))
    assert get_weights(fit(create_small_strategy(name, strength=0, buffer_size=size))) == expected
    assert get_weights(fit(create_small_strategy(name, strength=1, buffer_size=size))) != expected


@pytest.mark.parametrize("name", REGULARIZERS)
def test_the_penalty_adds_to_the_gradient_that_is_stepped(name):
    strategy, batch = ids.toys.mid_task(create_small_strategy(name, strength=1))
    first = next(strategy.model.parameters())
    first.data += 0.05 * torch.randn_like(first)
    strategy.loss(batch).backward()
    strategy.before_step(batch)
    (plain_gradient,) = torch.autograd.grad(strategy.cross_entropy(strategy.model(batch.images), batch.labels), first)
    assert (first.grad - plain_gradient).abs().max() > 1e-5


def test_three_tasks_of_unequal_size_and_new_outputs_train(name):
    benchmark = ids.toys.benchmark(outlines=ids.sample_shapes(7))
    # The last task has one class, for which the loss of L2P's default, active="task", is zero.
    strategy = create_small_strategy(name, **{"active": "seen"} if name == "l2p" else {})
    run = ids.Run(benchmark, strategy, backbone=ids.toys.select_backbone(name)).step().step()
    heads = []
    if name in CLASSIFIERS:
        run.watchers.append(lambda _: heads.append(run.strategy.model.head.weight[6].tolist()))
    run.step()
    assert list(run.metrics.classes) == [3, 6, 7] and run.metrics.accuracy.notna().all()
    assert name not in CLASSIFIERS or heads[0] != heads[-1]


def test_how_often_one_evaluates_does_not_change_the_weights(name):
    frequent = fit(create_small_strategy(name))
    infrequent = fit(create_small_strategy(name), eval_every=9)
    assert get_weights(frequent) == get_weights(infrequent)
    assert frequent.metrics.accuracy.iloc[-1] == infrequent.metrics.accuracy.iloc[-1]
    assert list(frequent.metrics.current_accuracy) == list(infrequent.metrics.current_accuracy)


@pytest.mark.parametrize("name", [name for name in STRATEGIES if name not in ["moments", *CLOSED_FORM]])
def test_after_task_leaves_batchnorm_unchanged(name):
    strategy, batch = ids.toys.mid_task(create_small_strategy(name))
    strategy.model.train()
    strategy.loss(strategy.prepare_batch(batch))
    before = copy.deepcopy(strategy.model.state_dict())
    strategy.after_task(strategy.context.benchmark[1])
    torch.testing.assert_close(strategy.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["lwf", "icarl"])
def test_a_teacher_keeps_the_previous_tasks_weights_and_statistics(name):
    run = ids.toys.run(create_small_strategy(name)).step()
    expected = copy.deepcopy(run.strategy.model.state_dict())
    assert any("running_mean" in key for key in expected)
    torch.testing.assert_close(run.step().strategy.teacher.model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("batch_size", [2, 7, 64])
def test_fisher_is_the_mean_of_squared_sample_gradients_and_decays(batch_size):
    ewc, _ = ids.toys.mid_task(
        create_small_strategy("ewc", fisher="empirical", fisher_samples=None, decay=0.5), batch_size=batch_size
    )
    task = ewc.context.benchmark[1]
    batch = ewc.context.fetch(task.train)
    expected = 0.5 * ewc.quadratic_penalty.importances["backbone.3.weight"]
    for loss in torch.nn.functional.cross_entropy(ewc.model(batch.images), batch.labels, reduction="none"):
        expected += torch.autograd.grad(loss, ewc.model.backbone[3].weight, retain_graph=True)[0] ** 2 / len(batch)
    ewc.after_task(task)
    torch.testing.assert_close(ewc.quadratic_penalty.importances["backbone.3.weight"], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in BUFFERED if name not in ("gdumb", "icarl", "bic")])
def test_the_buffers_size_does_not_set_the_number_of_steps(name):
    steps = []
    for size in (5, 300, None):
        run = ids.toys.run(create_small_strategy(name, buffer_size=size))
        seen = []
        run.watchers.append(seen.append)
        run.fit(progress=False)
        steps.append(sum(progress.phase == "training" for progress in seen))
    assert steps == [39, 39, 39]


def test_a_prediction_does_not_depend_on_its_batch(name):
    run = fit(
        create_small_strategy(name), classes_per_task=5, values=5, epoch_size=64
    )  # more test samples than one batch
    rows = run.predictions()
    strategy = run.strategy_copy()
    images = run.benchmark.batch(rows.id).images
    assert len(rows) == sum(len(task.test) for task in run.benchmark)
    aligned = getattr(strategy, "candidates", 0)  # Gauss-Newton steps amplify rounding
    with evaluation_mode(get_strategy_modules(strategy)):
        scores = strategy.scores(images)
        for size in (1, 7):
            parts = torch.cat([strategy.scores(part) for part in images[-30:].split(size)])
            torch.testing.assert_close(parts.amax(1), scores[-30:].amax(1), atol=5e-3, rtol=1e-2 if aligned else 1e-3)
    assert (scores.argmax(1).numpy() == rows.predicted).mean() > 0.995
    own_task = torch.arange(15) // 5 == torch.tensor(rows.label.to_numpy())[:, None] // 5
    given_task = scores.masked_fill(~own_task, -torch.inf).argmax(1).numpy() == rows.label
    assert run.metrics.task_accuracy.iloc[-1] == pytest.approx(given_task.mean(), abs=0.005)


def test_metrics_follow_from_the_predictions_over_the_samples_still_held():
    run = fit("replay", tasks=7, test_cap=50, epochs=3)
    is_correct = [run.predictions(task).set_index("id").eval("label == predicted") for task in range(7)]
    held = is_correct[-1].index
    by_task = np.array(
        [[part.reindex(held[run.labels(held) // 3 == j]).mean() for j in range(6)] for part in is_correct], float
    )
    assert len(held) == 50 and np.ptp(np.bincount(run.labels(held))) <= 1
    assert run.metrics.forgetting.iloc[-1] == pytest.approx(np.mean(np.nanmax(by_task[:-1], 0) - by_task[-1]))
    assert run.metrics.backward_transfer.iloc[-1] == pytest.approx(np.mean(by_task[-1] - by_task.diagonal()))
    assert run.matrix[-1, :6] == pytest.approx(by_task[-1])


def test_forward_transfer_is_defined_for_exemplar_strategies_only():
    assert fit("naive").metrics.forward_transfer.isna().all()
    assert list(fit("moments").metrics.forward_transfer[1:]) == [0, 0]
    assert fit("disentangled", epochs=15, size=16).metrics.forward_transfer[1:].mean() > 0.1


def test_the_contrastive_loss_falls():
    run = ids.toys.run("contrastive", epochs=15)
    losses = []
    run.watchers.append(lambda progress: losses.append(progress.loss))
    run.step()
    assert losses[-1] < losses[10] - 0.3


@pytest.mark.parametrize(
    "options",
    [
        {"active": "task"},
        {"active": "all"},
        {"reset": "optimizer"},
        {"reset": "model"},
        {"reservoir": "plain"},
        {"augment": True},
    ],
)
def test_each_choice_changes_the_run(options):
    assert get_results(fit(create_small_strategy("replay", **options))) != get_results(
        fit(create_small_strategy("replay"))
    )


def test_the_optimizer_can_be_replaced():
    def train(optimizer):
        return get_weights(
            ids.Run(ids.toys.benchmark(), "naive", backbone=ids.toys.backbone, optimizer=optimizer).step()
        )

    assert train(functools.partial(torch.optim.SGD, fused=True)) == train("sgd") != train("adam")


def test_gdumb_stops_on_a_plateau_with_its_best_weights(monkeypatch):
    losses = iter([3.0, 2.0, 2.5, 2.4, 1.0, 1.5, 1.2, 0.1])
    states = []

    def get_scripted_loss(self):
        states.append(self.model.head.bias.tolist())
        return next(losses)

    monkeypatch.setattr(ids.strategies.GDumb, "compute_validation_loss", get_scripted_loss)
    run = ids.toys.run(ids.strategies.GDumb(patience=2)).step()
    assert len(states) == 7 and run.strategy.model.head.bias.tolist() == states[4]


def test_runs_in_two_threads_do_not_disturb_each_other():
    def create_runs():
        return [ids.toys.run("replay"), ids.toys.run("si", seed=1), ids.Run(ids.toys.benchmark(tasks=1), "naive")]

    runs = create_runs()
    threads = [threading.Thread(target=run.fit, args=[False]) for run in runs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [get_results(run) for run in runs] == [get_results(run.fit(progress=False)) for run in create_runs()]


@pytest.mark.parametrize("name", ["si", "ewc", "iterative", "icarl", "agem"])
def test_resnet_runs_with_mixed_precision_and_one_channel(name):
    benchmark = ids.toys.benchmark(tasks=2, channels=1, epoch_size=32, lr=1e-3)
    run = ids.Run(benchmark, create_small_strategy(name), precision="bfloat16").fit(progress=False)
    assert run.strategy.model(benchmark.exemplars([0, 1])).dtype == torch.float32
    assert np.isfinite(run.metrics.loss).all()


def test_iterative_sees_only_pixels_at_test_time(monkeypatch):
    run = fit("iterative")
    strategy = run.strategy_copy()
    images = run.benchmark.batch(run.predictions().id).images
    assert not len(run.buffer()) and list(run.metrics.train_samples) == list(fit("disentangled").metrics.train_samples)
    assert len(strategy.memory) == 9  # the exemplars, which it is allowed
    for source in ("outlines", "factors", "batch"):
        monkeypatch.delattr(type(run.benchmark), source)
    with evaluation_mode(get_strategy_modules(strategy)):
        assert list(strategy.scores(images).argmax(1)) == list(run.predictions().predicted)


def test_the_head_keeps_its_moments_as_it_grows():
    seen = []

    def record_moments(optimizer, *_):
        bias = optimizer.param_groups[0]["params"][-1]
        seen.append(optimizer.state[bias].get("exp_avg_sq", torch.zeros_like(bias)).tolist())

    def create_adam(parameters, lr):
        optimizer = torch.optim.Adam(parameters, lr=lr)
        optimizer.register_step_pre_hook(record_moments)
        optimizer.register_step_post_hook(record_moments)
        return optimizer

    ids.Run(ids.toys.benchmark(), "replay", backbone=ids.toys.backbone, optimizer=create_adam).fit(progress=False)
    growths = [(before, after) for before, after in itertools.pairwise(seen) if len(after) > len(before)]
    assert len(growths) == 2
    for before, after in growths:
        assert min(before) > 0 and after == [*before, *[max(before)] * 3]


@pytest.mark.parametrize("optimizer_name", ["Adafactor", "Adagrad", "NAdam", "RMSprop"])
def test_other_optimizers_follow_a_growing_head(optimizer_name):
    run = ids.Run(
        ids.toys.benchmark(), "replay", backbone=ids.toys.backbone, optimizer=getattr(torch.optim, optimizer_name)
    )
    assert run.fit(progress=False).metrics.loss.notna().sum() == 3
