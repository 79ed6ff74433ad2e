"""dataclasses resolves these annotations, which are strings, through sys.modules."""

from __future__ import annotations

import dataclasses
import typing

import torch


@dataclasses.dataclass
class Affine:
    count: typing.ClassVar[int] = 0
    slope: float = 2.0
    intercept: float = -1.0


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.affine = Affine()

    def forward(self, x):
        assert [field.name for field in dataclasses.fields(Affine)] == ["slope", "intercept"]
        assert typing.get_type_hints(Affine)["slope"] is float
        return x * self.affine.slope + self.affine.intercept
