"""Calls of one module: recording them, and making up others like them."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from _pyplex.regions import forms


def copy_tensor(tensor: Any) -> Any:
    """Unlike clone, it keeps the strides of a slice or an expanded tensor."""
    extent = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    flat = tensor.detach().as_strided([extent if tensor.numel() else 0], [1]).clone()
    return flat.as_strided(tensor.shape, tensor.stride())


@dataclasses.dataclass(frozen=True)
class Call:
    form: forms.Form  # what forms.flatten_call gives, and `tensors` are in its order
    passed: forms.Form  # of (args, kwargs), as the caller wrote them
    tensors: list[Any]

    @classmethod
    def of(cls, module: Any, args: Any, kwargs: Any) -> Call:
        """Raises forms.UnsupportedValue."""
        form, tensors = forms.flatten_call(module, args, kwargs)
        if not all(map(forms.is_plain, tensors)):
            raise forms.UnsupportedValue("sparse, quantised or otherwise special tensor")
        return cls(form, forms.flatten((args, kwargs), tensors), tensors)

    def types(self) -> list[str]:
        return [forms.tensor_type(tensor) for tensor in self.tensors]

    def kind(self) -> str:
        """One graph serves at most one kind: torch treats a size of 0 or 1 as a case apart."""
        ones = [[min(size, 2) for size in tensor.shape] for tensor in self.tensors]
        layouts = [tensor.is_contiguous() for tensor in self.tensors]
        return json.dumps([self.form, self.types(), ones, layouts])

    def sizes(self) -> list[list[int]]:
        return [list(tensor.shape) for tensor in self.tensors]

    def arguments_from(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = forms.builder(self.passed, {})(tensors)
        return args, kwargs

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self.arguments_from(self.tensors)

    def run(self, module: Any) -> Any:
        args, kwargs = self.arguments()
        return module(*args, **kwargs)

    def copy(self) -> Call:
        return dataclasses.replace(self, tensors=[copy_tensor(each) for each in self.tensors])

    def with_other_values(self, random: torch.Generator, shuffles_integers: bool) -> Call:
        """Integers are only moved about, so that an index stays in range."""
        result = self.copy()
        for tensor in result.tensors:
            if tensor.numel() == 0 or 0 in tensor.stride():
                continue
            if tensor.is_floating_point():
                noise = torch.randn(tensor.shape, generator=random).to(tensor)
                tensor.mul_(1 + noise / 4).add_(noise.flip(-1) / 16)
            elif shuffles_integers:
                order = torch.randperm(tensor.numel(), generator=random).to(tensor.device)
                tensor.copy_(tensor.flatten()[order].view(tensor.shape))
        return result

    def with_other_masks(self) -> Iterator[Call]:
        """Gives each tensor of zeros and ones all zeros, all ones, and padding at the end."""
        for index, tensor in enumerate(self.tensors):
            if tensor.is_floating_point() or tensor.is_complex() or 0 in tensor.stride():
                continue
            if tensor.dim() == 0 or not ((tensor == 0) | (tensor == 1)).all():
                continue
            for most, last in ((1, 1), (1, 0), (0, 1), (0, 0)):
                call = self.copy()
                call.tensors[index].fill_(most)[..., -1:] = last
                yield call

    def with_other_sizes(self) -> Iterator[Call]:
        """Changes each size in turn, wherever it occurs, and then each dimension by itself."""
        sizes = sorted({size for tensor in self.tensors for size in tensor.shape if size > 1})
        dimensions = range(max((tensor.dim() for tensor in self.tensors), default=0))
        choices: list[tuple[int, int | None]] = [(size, None) for size in sizes]
        choices += itertools.product(sizes, dimensions)
        seen = [self.sizes()]
        for old, only in choices:
            for new in (old + 1, 2 * old + 3 if old < 64 else old + 32, max(2, old // 2)):
                tensors = [_resize(tensor, old, new, only) for tensor in self.tensors]
                call = dataclasses.replace(self, tensors=tensors)
                if call.sizes() not in seen:
                    seen.append(call.sizes())
                    yield call


def _resize(tensor: Any, old: int, new: int, only: int | None) -> Any:
    """Repeats or drops elements, and keeps the order of the dimensions in memory."""
    order = tensor.dim_order()
    for dimension, size in enumerate(tensor.shape):
        if size == old and only in (None, dimension):
            tensor = tensor.index_select(dimension, torch.arange(new, device=tensor.device) % old)
    empty = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return empty.copy_(tensor)
