"""What Triton's core does around a backend: naming, reshaping and batching a request's tensors."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy
import pyplex

from ..signatures import Hints
from . import config as configs

# By name. Text is a numpy array of bytes, and numbers are a numpy array or a torch tensor.
Tensors = dict[str, Any]
Call = tuple[tuple[Any, ...], dict[str, Any]]


def dtype_of(data_type: str) -> str:
    """Torch's and numpy's name for one such as TYPE_FP32, or "text"."""
    name = data_type.removeprefix("TYPE_").lower()
    return name.replace("fp", "float").replace("bf16", "bfloat16").replace("string", "text")


def as_text(value: Any) -> Any:
    """An array of bytes. As in Triton, any other element is written with str()."""
    array = numpy.array(value, dtype=object)
    for index, item in numpy.ndenumerate(array):
        array[index] = bytes(item) if isinstance(item, bytes) else str(item).encode()
    return array


class TritonModel:
    """Takes the inputs by name, or in the configuration's order, and returns a dict of outputs."""

    def __init__(self, config: configs.Config, name: str) -> None:
        configs.check(config, name)
        self.config = config
        self._max_rows = config["max_batch_size"]
        kind = int(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        self.hints = Hints(
            outputs=[
                (each["name"], dtype_of(each["data_type"]), configs.shape_of(each, config))
                for each in config["output"]
            ],
            parameters=[
                (each["name"], kind, "", each.get("optional", False)) for each in config["input"]
            ],
        )

    def run_batch(self, requests: list[Tensors]) -> list[Tensors | Exception]:
        """What a backend does. The requests have at most max_batch_size rows in all."""
        raise NotImplementedError

    def triton_settings(self) -> str:
        return configs.served_settings(self.config)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensors:
        (answer,) = self.answer([(args, kwargs)])
        if isinstance(answer, Exception):
            raise answer
        return answer

    def answer(self, calls: list[Call]) -> list[Tensors | Exception]:
        pieces: list[list[Tensors | Exception]] = [[] for _ in calls]
        parts: list[tuple[int, Tensors]] = []
        for index, call in enumerate(calls):
            try:
                parts += [(index, part) for part in self._split(self._inputs(*call))]
            except pyplex.InputError as error:
                pieces[index].append(error)
        for batch in self._batches(parts):
            results = self.run_batch([inputs for _, inputs in batch])
            for (index, _), result in zip(batch, results, strict=True):
                pieces[index].append(result)
        return [self._outputs(each) for each in pieces]

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensors:
        specs = {spec["name"]: spec for spec in self.config["input"]}
        given = dict(zip(specs, args, strict=False)) | kwargs
        needed = {name for name, spec in specs.items() if not spec.get("optional")}
        if len(given) < len(args) + len(kwargs) or not needed <= given.keys() <= specs.keys():
            raise pyplex.InputError(f"the model takes these inputs, once each: {', '.join(specs)}")
        inputs = {}
        for name, value in given.items():
            spec, dtype = specs[name], dtype_of(specs[name]["data_type"])
            if dtype == "text":
                value = as_text(value)
            elif not hasattr(value, "shape"):
                value = numpy.array(value, dtype)
            shape, wanted = list(value.shape), configs.shape_of(spec, self.config)
            if dtype == "text" and len(shape) == 1 and wanted[1:] == [1]:  # a file's lines
                value, shape = value[:, None], [*shape, 1]
            fits = len(shape) == len(wanted) and all(
                size in (-1, actual) for size, actual in zip(wanted, shape, strict=True)
            )
            if not fits or dtype not in ("text", str(value.dtype).removeprefix("torch.")):
                raise pyplex.InputError(
                    f"input '{name}' must be {dtype} {wanted}, and is {value.dtype} {shape}"
                )
            if "reshape" in spec:
                value = self._reshaped(value, spec["dims"], spec["reshape"]["shape"])
            inputs[name] = value
        return inputs

    def _reshaped(self, value: Any, old: list[int], new: list[int]) -> Any:
        """The sizes that are -1 carry over, in order."""
        start = 1 if self._max_rows else 0
        free = [size for size, dim in zip(value.shape[start:], old, strict=False) if dim == -1]
        sizes = [free.pop(0) if dim == -1 and free else dim for dim in new]
        return value.reshape([*value.shape[:start], *sizes])

    def _rows(self, inputs: Tensors) -> int:
        counts = {len(value) for value in inputs.values()}
        if len(counts) > 1:
            raise pyplex.InputError("the inputs' first dimensions, which are the batch's, differ")
        return max(counts, default=1)

    def _split(self, inputs: Tensors) -> list[Tensors]:
        if not self._max_rows or self._rows(inputs) <= self._max_rows:
            return [inputs]
        return [
            {name: value[first : first + self._max_rows] for name, value in inputs.items()}
            for first in range(0, self._rows(inputs), self._max_rows)
        ]

    def _batches(self, parts: list[tuple[int, Tensors]]) -> Iterator[list[tuple[int, Tensors]]]:
        batch: list[tuple[int, Tensors]] = []
        total = 0
        for part in parts:
            rows = self._rows(part[1]) if self._max_rows else 1
            if batch and total + rows > self._max_rows:
                yield batch
                batch, total = [], 0
            batch.append(part)
            total += rows
        if batch:
            yield batch

    def _outputs(self, pieces: list[Tensors | Exception]) -> Tensors | Exception:
        """Joins the results of one request's parts."""
        results = []
        for piece in pieces:
            if isinstance(piece, Exception):
                return piece
            results.append(piece)
        outputs = {}
        for spec in self.config["output"]:
            values = [result[spec["name"]] for result in results if spec["name"] in result]
            if not values:
                continue
            if "reshape" in spec:
                values = [self._reshaped(v, spec["reshape"]["shape"], spec["dims"]) for v in values]
            shapes = {tuple(value.shape[1:]) if value.ndim else None for value in values}
            if len(results) > 1 and (
                len(values) < len(results) or len(shapes) > 1 or None in shapes
            ):
                return pyplex.InputError(
                    f"the request has more than {self._max_rows} rows (max_batch_size), and its "
                    f"parts' results for '{spec['name']}' cannot be joined"
                )
            outputs[spec["name"]] = _joined(values)
        return outputs


def _joined(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    if isinstance(values[0], numpy.ndarray):
        return numpy.concatenate(values)
    import torch

    return torch.cat(values)
