from typing import Optional

import torch
import torch.fx
from torch import nn


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3)
        )

    def forward(self, x):
        return self.layers(x)


class Counter(nn.Module):
    """Writes to its buffer, and returns how often it has been called."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)
        return self.calls.clone()


class Heavy(nn.Module):
    """Reads all of its weights in each call."""

    def __init__(self, mebibytes):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(mebibytes << 10, 256))

    def forward(self, x):
        return self.weight.max() + x


class Hybrid(nn.Module):
    """An eager module around a TorchScript one, with which it shares a weight."""

    def __init__(self, inner):
        super().__init__()
        self.weight = next(inner.parameters())
        self.inner = inner

    def forward(self, x):
        return self.inner(x) + self.weight.max()


class Labelled(nn.Module):
    """Traced, it has constants beside its parameters. Its strings look like storage keys."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.offsets = {"0": torch.randn(3), "1": torch.randn(3)}

    def forward(self, x):
        return self.linear(x) * self.offsets["0"] + self.offsets["1"]


@torch.fx.wrap
def squash(x):
    return x.tanh() if x.dim() > 1 else x


class Squashed(Mlp):
    """Its FX graph calls a function of this module."""

    def forward(self, x):
        return squash(self.layers(x))


# typing caches this, which keeps the class, its module and their importer alive for good.
MaybeMlp = Optional[Mlp]  # noqa: UP045
