"""A strategy, a backbone and a dataset as a user writes them. The format-1 fixture `user` was saved with these."""

import copy

import torch
from torch import nn

import idsprites_nb as ids


class Anchored(ids.strategies.Replay):
    strength: float = 0.1

    def setup(self):
        super().setup()
        self.previous = None

    def loss(self, batch):
        features = self.model.features(batch.images)
        loss = self.cross_entropy(self.model.head(features), batch.labels)
        if self.previous is None:
            return loss
        with torch.no_grad():
            anchors = self.previous.features(batch.images)
        return loss + self.strength * (features - anchors).square().mean()

    def after_task(self, task):
        super().after_task(task)
        self.previous = copy.deepcopy(self.model).eval()


def create_mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 24), nn.BatchNorm1d(24), nn.ReLU())


def create_samples(sample_counts, seed):
    "Return (image, label) pairs: `sample_counts[label]` noisy copies of one 1 × 6 × 6 prototype per label."
    prototypes = torch.rand(len(sample_counts), 1, 6, 6, generator=torch.Generator().manual_seed(99))
    generator = torch.Generator().manual_seed(seed)
    return [
        (prototypes[label] + 0.1 * (torch.rand(1, 6, 6, generator=generator) - 0.5), label)
        for label, sample_count in enumerate(sample_counts)
        for _ in range(sample_count)
    ]
