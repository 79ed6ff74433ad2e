"""Runs a TorchScript module by the rules of Triton's PyTorch backend."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..archives import Archive
from ..errors import PackageError
from ..signatures import parameters_of
from . import config as configs
from .model import Tensors, TritonModel, as_text


def _positions(tensors: list[configs.Config]) -> dict[str, int]:
    """If every name is as NAME__INDEX, those indices. Otherwise the configuration's order."""
    names = [tensor["name"] for tensor in tensors]
    indices = [name.partition("__")[2] for name in names]
    if all(re.fullmatch("[0-9]+", index) for index in indices):
        return dict(zip(names, map(int, indices), strict=True))
    return {name: position for position, name in enumerate(names)}


class LibtorchModel(TritonModel):
    def __init__(self, archive: Archive, module: Any) -> None:
        super().__init__(configs.read(archive, "pytorch"), archive.name)
        self.module = module.eval()
        parameters = parameters_of(module)
        names = [name for name, _, _, _ in parameters]
        inputs = _positions(self.config["input"])
        self._output_positions = _positions(self.config["output"])
        self._takes_dict = len(parameters) == 1 and parameters[0][2].startswith("Dict[")
        # The parameter of forward() for each input.
        self._parameters = {name: name for name in inputs}
        if self._takes_dict or inputs.keys() <= set(names):
            return
        if len(set(inputs.values()) & set(range(len(names)))) < len(inputs):
            raise PackageError(
                f"the config.pbtxt of {archive.name} has the inputs {', '.join(inputs)}, "
                f"which do not fit forward({', '.join(names)})"
            )
        self._parameters = {name: names[position] for name, position in inputs.items()}

    def with_transfers(self, wrap: Any) -> LibtorchModel:
        """The configuration's types are checked outside the module, and so stay as they are."""
        self.module = wrap(self.module)
        return self

    def run_batch(self, requests: list[Tensors]) -> list[Tensors | Exception]:
        return [self._forward(inputs) for inputs in requests]

    def _forward(self, inputs: Tensors) -> Tensors:
        arguments = {self._parameters[name]: _argument(value) for name, value in inputs.items()}
        result = self.module(arguments) if self._takes_dict else self.module(**arguments)
        if not isinstance(result, dict):
            is_text = isinstance(result, list) and all(isinstance(item, str) for item in result)
            items = result if isinstance(result, (tuple, list)) and not is_text else [result]
            result = {
                name: items[position]
                for name, position in self._output_positions.items()
                if position < len(items)
            }
        for name in self._output_positions.keys() - result.keys():
            raise TypeError(f"forward() returned nothing for the output '{name}'")
        return {name: _output(result[name]) for name in self._output_positions}


def _argument(value: Any) -> Any:
    """Text is one flat list, whatever its shape."""
    if str(value.dtype) == "object":
        return list(value.flat)
    return torch.as_tensor(value)


def _output(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return as_text(value)
    return torch.as_tensor(value)
