"""Every scenario: its tasks, its metrics on cases worked by hand, and every strategy in it."""

import functools

import numpy as np
import pytest
import torch
from conftest import create_small_strategy, get_results, get_weights
from torch import nn

import idsprites_nb as ids
from idsprites_nb.data.drift import SHAPE_DRIFTS
from idsprites_nb.strategies import Naive, Strategy

SCENARIOS = {
    "task": {"scenario": "task"},
    "domain": {"scenario": "domain"},
    "drift": {"scenario": "domain", "drift": "position"},
    "permutation": {"scenario": "domain", "drift": "permutation"},
    "uneven": {"classes_per_task": [4, 1, 2]},
    "blur": {"blur": 0.2},
    "repetition": {"repetition": 0.4},
    "online": {"online": True},
}
NEEDS_DISJOINT_TASKS = {"icarl", "bic", "contrastive"}
NEEDS_EXEMPLARS = {"contrastive", "disentangled", "iterative", "moments"}
REFUSED = {
    "domain": NEEDS_DISJOINT_TASKS | NEEDS_EXEMPLARS,
    "drift": NEEDS_DISJOINT_TASKS,
    "permutation": NEEDS_DISJOINT_TASKS | NEEDS_EXEMPLARS,
    "blur": NEEDS_DISJOINT_TASKS,
    "repetition": NEEDS_DISJOINT_TASKS,
    "online": NEEDS_DISJOINT_TASKS | {"joint", "gdumb", "lwf", "si", "ewc", "l2p"},
}


@pytest.mark.parametrize("scenario", list(SCENARIOS))
def test_every_strategy_resumes_and_extends_exactly_or_says_what_it_needs(name, scenario, tmp_path):
    def create_run(folder, tasks):
        strategy = create_small_strategy(name, budget=48) if name == "gdumb" else create_small_strategy(name)
        return ids.toys.run(strategy, folder, tasks=tasks, epoch_size=40, eval_steps=2, **SCENARIOS[scenario])

    if name in REFUSED.get(scenario, ()) or (
        name == "l2p" and scenario in ("domain", "drift", "permutation", "repetition")
    ):
        with pytest.raises(ValueError, match=r"this benchmark has no|needs task boundaries|needs known tasks"):
            create_run(None, 3)
        return
    create_run(tmp_path, 2).fit(progress=False)
    resumed, unbroken = (create_run(folder, 3).fit(progress=False) for folder in (tmp_path, None))
    assert get_results(resumed) == get_results(unbroken) and get_weights(resumed) == get_weights(unbroken)
    assert resumed.step_metrics.equals(unbroken.step_metrics)
    saved = ids.Results.open(tmp_path)
    assert np.array_equal(saved.labels(saved.buffer()), resumed.benchmark.labels(saved.buffer()))


@pytest.mark.parametrize("scenario", list(SCENARIOS))
def test_no_training_image_is_held_out_and_panels_draw(scenario):
    run = ids.toys.run(create_small_strategy("replay"), size=16, **SCENARIOS[scenario]).fit(progress=False)

    def get_images(split):
        sample_ids = np.concatenate([getattr(task, split) for task in run.benchmark])
        return {image.numpy().tobytes() for image in run.benchmark.batch(sample_ids).images}

    assert not get_images("train") & (get_images("test") | get_images("validation"))
    dashboard = ids.panels.Dashboard(run)
    for index, title in enumerate(list(dashboard.panels)[:3]):
        dashboard.tabs.selected_index = index
        assert not dashboard.panels[title].message.value
    dashboard.close()


def create_coded_benchmark(class_count=4, **fields):
    "Return a benchmark of vectors whose first feature is their class."
    train, test = (
        (np.stack([y, np.linspace(0, 1, len(y))], 1), y) for y in (np.arange(class_count).repeat(n) for n in (20, 5))
    )
    return ids.Benchmark.from_datasets(train, test, class_order=range(class_count), **{"batch_size": 4} | fields)


class LatestTaskOnly(Strategy):
    "Is right on the classes of the latest task, and predicts its first label for all others."

    def setup(self):
        self.labels = {}

    def after_task(self, task):
        batch = self.context.fetch(task.test)
        self.labels = dict(zip(batch.images[:, 0].tolist(), batch.labels.tolist(), strict=True))

    def scores(self, images):
        predictions = [self.labels.get(code, min(self.labels.values())) for code in images[:, 0].tolist()]
        return nn.functional.one_hot(torch.tensor(predictions), self.seen).float()


@pytest.mark.parametrize(
    ("fields", "matrix", "accuracy", "forgetting"),
    [
        ({}, [0, 1], 2 / 4, 1),
        ({"scenario": "task"}, [1 / 2, 1], 3 / 4, 1 / 2),  # a tie within the old task goes to its first class
        ({"scenario": "domain"}, [1 / 2, 1], 3 / 4, 1 / 2),
        ({"classes_per_task": [3, 1]}, [0, 1], 1 / 4, 1),
        ({"repetition": 0.5, "tasks": 2}, [1 / 2, 1], 2 / 3, 1 / 2),  # one old class recurs, and counts once
        ({"blur": 0.5}, [0, 1], 2 / 4, 1),
    ],
)
def test_metrics_of_total_forgetting_match_a_case_worked_by_hand(fields, matrix, accuracy, forgetting):
    run = ids.Run(create_coded_benchmark(**fields), LatestTaskOnly).fit(progress=False)
    final = run.metrics.iloc[-1]
    assert list(run.matrix[1]) == pytest.approx(matrix)
    assert [final.accuracy, final.forgetting, final.backward_transfer] == pytest.approx(
        [accuracy, forgetting, -forgetting]
    )
    assert final.average_incremental_accuracy == pytest.approx((1 + accuracy) / 2)


def test_blur_moves_the_stated_share_and_loses_no_sample():
    blurred, sharp = (create_coded_benchmark(6, blur=blur) for blur in (0.2, 0))
    origins = [np.bincount(blurred.get_sample_tasks(task.train), minlength=3).tolist() for task in blurred]
    assert origins == [[32, 4, 0], [8, 32, 8], [0, 4, 32]]
    assert sorted(np.concatenate([task.train for task in blurred])) == list(
        np.concatenate([task.train for task in sharp])
    )


def test_an_online_strategy_sees_no_boundary():
    events = []

    class Spy(Naive):
        def loss(self, batch):
            events.append((len(batch), batch.tasks, self.seen, int(batch.labels.max()), batch.ids.tolist()))
            return super().loss(batch)

    def create_optimizer(parameters, lr):
        optimizer = torch.optim.SGD(parameters, lr)
        optimizer.register_step_pre_hook(lambda *_: rates.add(optimizer.param_groups[0]["lr"]))
        return optimizer

    rates = set()
    ids.Run(create_coded_benchmark(6, online=True, batch_size=7), Spy, optimizer=create_optimizer).fit(progress=False)
    sizes, tasks, seen, highest, sample_ids = zip(*events, strict=True)
    assert set(sizes) == {7} and set(tasks) == {None} and len(rates) == 1
    assert list(seen) == list(np.maximum.accumulate(highest) + 1)
    assert len(np.unique(sample_ids)) == np.size(sample_ids) == 120 // 7 * 7


class Consolidating(Naive):
    def after_task(self, task): ...


@pytest.mark.parametrize(
    ("strategy", "fields", "message"),
    [
        (Consolidating(), {"online": True}, r"Consolidating\.after_task"),
        (Naive(reset="optimizer"), {"online": True}, "reset='optimizer' needs task boundaries"),
        (Naive(), {"online": True, "schedule": "task"}, "schedule for an online run"),
        (Naive(), {"online": True, "epochs": 2}, "epochs of an online run"),
        (Naive(), {"online": True, "scenario": "task"}, "cannot be online"),
        (Naive(), {"drift": "rotation"}, "drift needs scenario='domain'"),
        (Naive(), {"scenario": "domain", "drift": "color"}, "needs shapes"),
        (Naive(active="task"), {"repetition": 0.5}, "share no labels"),
    ],
)
def test_meaningless_combinations_are_refused(strategy, fields, message):
    with pytest.raises(ValueError, match=message):
        ids.Run(create_coded_benchmark(**fields), strategy)


@pytest.mark.parametrize("drift", SHAPE_DRIFTS)
def test_a_drift_changes_its_factor_alone_and_batches_may_mix_tasks(drift):
    benchmark = ids.toys.benchmark(scenario="domain", drift=drift, tasks=1000, size=24)
    first, later = (benchmark[index].train[::9] for index in (0, 987))
    changed = {
        key for key, value in benchmark.factors(first).items() if not np.allclose(value, benchmark.factors(later)[key])
    }
    assert changed == ({"x", "y"} if drift == "position" else {drift} & {"orientation", "scale", "color"})
    mixed = benchmark.batch(np.stack([later, first], 1).ravel())
    assert torch.equal(mixed.images[::2], benchmark.batch(later).images) and torch.equal(
        mixed.labels[::2], mixed.labels[1::2]
    )
    assert not torch.equal(mixed.images[::2], mixed.images[1::2])


def test_a_drift_function_gets_each_task_and_is_fingerprinted(tmp_path):
    def create_run(step):
        benchmark = create_coded_benchmark(scenario="domain", tasks=3, drift=lambda images, task: images + step * task)
        return ids.Run(benchmark.replace(epochs=1), "naive", folder=tmp_path)

    run = create_run(10).step()
    assert run.benchmark.batch([task.test[0] for task in run.benchmark]).images[:, 0].tolist() == [0, 10, 20]
    with pytest.raises(ids.FolderError, match="code of the drift function"):
        create_run(20)


def test_evaluating_within_a_task_changes_no_result(name):
    plain, stepped = (
        ids.toys.run(create_small_strategy(name), tasks=2, eval_steps=steps).fit(False) for steps in (None, 7)
    )
    assert get_weights(plain) == get_weights(stepped) and plain.metrics.accuracy.equals(stepped.metrics.accuracy)


def test_step_metrics_match_a_case_worked_by_hand():
    class Scripted(Strategy):
        def setup(self):
            self.step = 0

        def observe_batch(self, batch):
            self.step += 1
            self.log_metric("step_number", torch.tensor(float(self.step)))

        def scores(self, images):
            known = {1: [0], 2: [0, 1], 3: [2], 4: [0, 2, 3]}[self.step]
            codes = images[:, 0].long()
            predictions = torch.where(torch.isin(codes, torch.tensor(known)), codes, (codes + 1) % self.seen)
            return nn.functional.one_hot(predictions, self.seen).float()

    run = ids.Run(create_coded_benchmark(), Scripted, epochs=1, batch_size=20, eval_steps=1).fit(progress=False)
    assert list(run.step_metrics.accuracy) == [0.5, 1, 0.25, 0.75] and list(run.step_metrics.old_accuracy[2:]) == [
        0,
        0.5,
    ]
    final = run.metrics.iloc[-1]
    assert (final.anytime_accuracy, final.worst_case_accuracy, final.stability_gap) == (0.625, 0.5, 0.5)
    assert list(run.metrics.step_number) == [1.5, 3.5]


def test_a_batch_says_which_rows_are_replayed():
    class Checking(ids.strategies.Replay):
        def loss(self, batch):
            assert torch.equal(batch.is_replayed, batch.labels < self.seen - 3)
            self.log_metric("replayed", batch.is_replayed.float().mean())
            return super().loss(batch)

    assert list(ids.toys.run(Checking()).fit(progress=False).metrics.replayed) == [0, 0.5, 0.5]


def test_optimizer_options_equal_the_same_optimizer_written_out():
    def create_optimizer(named_parameters, lr):
        groups = [{"params": [p for n, p in named_parameters if n.startswith(part)]} for part in ("backbone", "head")]
        groups[0]["lr"] = 0.002
        return torch.optim.SGD(groups, lr, momentum=0.9, weight_decay=0.01, fused=True)

    def create_scheduler(optimizer, steps):
        return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    create_run = functools.partial(ids.Run, ids.toys.benchmark(), "replay", backbone=ids.toys.backbone)
    options = create_run(optimizer="sgd", momentum=0.9, weight_decay=0.01, backbone_lr=0.002, schedule="cosine")
    functions = create_run(optimizer=create_optimizer, scheduler=create_scheduler)
    assert list(options.fit(False).metrics.loss) == pytest.approx(list(functions.fit(False).metrics.loss), rel=1e-4)
    with pytest.raises(ValueError, match="momentum applies to optimizer='sgd'"):
        create_run(momentum=0.9)
