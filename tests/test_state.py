"""Whatever a user's strategy holds is restored exactly, or refused by name."""

import collections
import copy
import dataclasses
import enum
import itertools
import os
import random
import types

import numpy as np
import pytest
import torch
import torchvision
from conftest import get_results, get_weights
from torch import nn

import idsprites_nb as ids
from idsprites_nb.strategies import Naive


class TextbookEWC(Naive):
    def setup(self):
        super().setup()
        self.params = dict(self.model.backbone.named_parameters())
        self.views = {name: parameter.data for name, parameter in self.params.items()}
        self.anchors = {}

    def loss(self, batch):
        penalty = sum(((self.params[name] - anchor) ** 2).sum() for name, anchor in self.anchors.items())
        return super().loss(batch) + penalty + self.views["3.weight"].square().sum()

    def after_task(self, task):
        self.anchors = {name: parameter.clone() for name, parameter in self.params.items()}


class Adapters(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone
        self.adapters = nn.ModuleList()
        self.active = None

    def forward(self, images):
        features = self.backbone(images)
        return features if self.active is None else features + self.adapters[self.active](features)


class Growing(Naive):
    def setup(self):
        super().setup()
        self.model.backbone = Adapters(self.model.backbone)

    def before_task(self, task):
        super().before_task(task)
        adapters = self.model.backbone
        adapters.adapters.append(nn.Sequential(nn.Linear(32, 32), nn.GELU()))
        adapters.active = max((adapters.active or 0), task.index - 1)


class Annealer:
    def __init__(self):
        self.calls = 0

    def __call__(self, loss):
        self.calls += 1
        return loss * (1 + self.calls / 10)


class Phase(enum.Enum):
    EARLY = 1
    LATE = 2


@dataclasses.dataclass(slots=True)
class Statistics:
    total: float = 0.0


Pair = collections.namedtuple("Pair", "first second")


class Assorted(Naive):
    shared = []  # noqa: RUF012

    def setup(self):
        super().setup()
        self.annealer = Annealer()
        self.generators = [np.random.Generator(np.random.MT19937(0)), np.random.RandomState(0), random.Random(0)]
        self.torch_generator = torch.Generator().manual_seed(0)
        self.nested = collections.defaultdict(lambda: collections.deque(maxlen=3))
        self.array = np.zeros(4)
        self.window = self.array[1:3]
        self.transform = torchvision.transforms.RandomHorizontalFlip()
        self.phase = Phase.EARLY

    def before_task(self, task):
        super().before_task(task)
        if not task.index:
            self.late = types.SimpleNamespace(statistics=Statistics(), pair=Pair(np.array(["a"]), torch.float16))
        self.shared.append(task.index)

    def loss(self, batch):
        self.nested["losses"].append(sum(generator.random() for generator in self.generators))
        self.array += torch.rand((), generator=self.torch_generator).item()
        self.late.statistics.total += len(self.late.pair.first)
        weight = sum(self.nested["losses"]) + self.window.sum() + self.late.statistics.total + self.phase.value
        outputs = self.model(self.transform(batch.images))
        return self.annealer(self.cross_entropy(outputs, batch.labels)) * weight * len(self.shared)

    def after_task(self, task):
        self.phase = Phase.LATE


class Hooked(Naive):
    def setup(self):
        super().setup()
        self.model.backbone[3].register_forward_hook(lambda module, args, output: setattr(self, "activation", output))

    def before_task(self, task):
        super().before_task(task)
        mask = torch.rand(32, 108) > 0.2
        self.model.backbone[3].weight.register_hook(lambda gradient: gradient * mask)

    def loss(self, batch):
        return super().loss(batch) + self.activation.abs().mean()

    transient = frozenset({"activation"})


class OwnOptimizer(Naive):
    def before_task(self, task):
        super().before_task(task)
        if not task.index:
            self.scale = nn.Linear(1, 1)
            self.optimizer = torch.optim.Adam(self.scale.parameters())

    def loss(self, batch):
        return super().loss(batch) * self.scale(torch.ones(1)).exp().sum()

    def after_step(self, batch):
        self.optimizer.step()
        self.optimizer.zero_grad()


@pytest.mark.parametrize("strategy_class", [TextbookEWC, Growing, Assorted, Hooked, OwnOptimizer])
def test_a_users_state_resumes_exactly(strategy_class):
    ids.check_strategy(strategy_class())
    assert get_results(ids.toys.run(strategy_class()).fit(False)) != get_results(ids.toys.run("naive").fit(False))


def test_a_copy_has_its_own_parameters_and_the_modules_attributes():
    run = ids.toys.run(TextbookEWC()).step()
    duplicate = run.strategy_copy()
    assert duplicate.params["3.weight"] is duplicate.model.backbone[3].weight is not run.strategy.params["3.weight"]
    assert ids.toys.run(Growing()).fit(progress=False).strategy_copy().model.backbone.active == 1


def create_compiled_backbone():
    backbone = ids.toys.backbone()
    backbone(torch.zeros(2, 3, 12, 12))
    backbone.compile(backend=lambda graph, inputs: compiled_graphs.append(graph) or graph)
    return backbone


compiled_graphs = []


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(36, 8, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, images):
        return self.attention(self.lstm(images.transpose(1, 2).flatten(2))[0]).mean(1)


BACKBONES = {
    "mnasnet": lambda: torchvision.models.mnasnet0_5().layers[:9],
    "weight_norm": lambda: nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(432, 8))),
    "parametrized": lambda: nn.Sequential(nn.Flatten(), nn.utils.parametrizations.spectral_norm(nn.Linear(432, 8))),
    "recurrent": Recurrent,
    "compiled": lambda: torch.compile(nn.Sequential(nn.Flatten(), nn.Linear(432, 8)), backend="eager"),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("backbone", list(BACKBONES))
def test_a_users_backbone_resumes_exactly(backbone, tmp_path):
    def create_run(folder):
        return ids.Run(ids.toys.benchmark(epoch_size=32), "lwf", 0, folder, backbone=BACKBONES[backbone])

    create_run(tmp_path).step()
    assert get_weights(create_run(tmp_path).fit(progress=False)) == get_weights(create_run(None).fit(progress=False))


def test_mnasnet_loads_with_its_version_metadata(tmp_path):
    def create_run():
        benchmark = ids.toys.benchmark(epoch_size=4)
        return ids.Run(benchmark, "naive", 0, tmp_path, backbone=lambda: torchvision.models.mnasnet0_5(num_classes=4))

    assert get_weights(create_run().step()) == get_weights(create_run())


def test_a_compiled_backbone_stays_compiled():
    run = ids.Run(ids.toys.benchmark(epoch_size=32), "naive", backbone=create_compiled_backbone)
    compiled_graphs.clear()
    assert run.step().done == 1 and compiled_graphs


@pytest.mark.parametrize(
    "create_value",
    [itertools.count, lambda: iter([1]), lambda: {"a": [open(os.devnull)]}],  # noqa: SIM115
)
def test_unsavable_state_is_refused_at_the_first_save_by_name(create_value, tmp_path):
    class Holder(Naive):
        def after_task(self, task):
            self.model.backbone.stream = create_value()

    with pytest.raises(TypeError, match=r"Cannot save Holder\.model\.backbone\.stream"):
        ids.toys.run(Holder(), tmp_path).step()
    assert ids.Results.open(tmp_path).done == 0


def test_a_renamed_attribute_is_refused_and_not_left_empty(tmp_path):
    def create_run(attribute, **kwargs):
        class Counting(Naive):
            def setup(self):
                super().setup()
                setattr(self, attribute, [])

        return ids.Run(ids.toys.benchmark(), Counting(), 0, tmp_path, backbone=ids.toys.backbone, **kwargs)

    create_run("counts").step()
    with pytest.raises(ids.FolderError, match=r"no Counting\.totals"):
        create_run("totals", accept_code_change=True)


def test_a_checkpoint_cannot_name_an_arbitrary_function(tmp_path):
    ids.toys.run("naive", tmp_path).step()
    state = torch.load(path := tmp_path / "states" / "000000.pt")
    for node in (("symbol", 10**6, "posix:mkdir"), ("object", 10**6, "subprocess:Popen", {}, [])):
        edited = copy.deepcopy(state)
        edited["attributes"]["scores"] = node
        torch.save(edited, path)
        with pytest.raises(ids.FolderError, match="does not refer to"):
            ids.toys.run("naive", tmp_path)
