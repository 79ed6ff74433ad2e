"""A model that depends on each kind of Python state that a region has to watch."""

import math
import os
from collections import OrderedDict
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

SHIFT = 0.5
TABLE = {"gain": 2.0}
OFFSETS = torch.tensor([0.1, 0.2, 0.3])


def squash(x):
    return torch.tanh(x)


class Result(NamedTuple):
    scores: torch.Tensor
    extras: dict


class Holder:
    def __init__(self):
        self.factor = 3.0


class Slotted:
    __slots__ = ("value",)


class Guarded(nn.Module):
    temperature = 1.5

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.embedding = nn.Embedding(10, 8)
        layers = {"a": nn.Linear(8, 8), "b": nn.ReLU(), "c": nn.Dropout(0.5), "d": nn.Linear(8, 3)}
        self.layers = nn.Sequential(OrderedDict(layers))
        self.register_buffer("mean", torch.rand(3))
        self.plain = torch.rand(3)
        self.scale = 3.0
        self.config = SimpleNamespace(doubles=False, steps=[1, 2], tags={"a"}, holder=Holder())
        self.array = np.array([1.0, 2.0])
        self.slotted = Slotted()
        self.slotted.value = 1
        self.unread = 0
        self.eval()

    def finish(self, x):
        return x / self.temperature

    def forward(self, ids, noise, power=1):
        x = self.layers(self.embedding(ids) + noise)
        x = squash(x) * self.scale + SHIFT * TABLE["gain"] + OFFSETS - self.mean + self.plain
        x = x + sum(self.config.steps) + len(self.config.tags) + float(self.array[1])
        x = x * math.sqrt(self.slotted.value) + torch.tensor([1.0, 2.0, 3.0])
        x = x + getattr(self, "bonus", 0) + int(os.environ.get("GUARDED_BONUS", "0"))
        x = x + self.config.holder.factor
        if self.config.doubles or ids.shape[1] > 20:
            x = x * 2
        return Result(self.finish(x) ** power, {"first": x[:, 0] + 1, "rank": 2})
