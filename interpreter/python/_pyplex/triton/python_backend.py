"""Runs the class TritonPythonModel. Each session has one instance of it."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import json
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import pyplex

from ..archives import Archive
from ..errors import PackageError
from ..script_modules import ScriptModules
from . import backend_utils
from . import config as configs
from .model import Call, Tensors, TritonModel

_instances: weakref.WeakValueDictionary[tuple[str, str], object] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def _running(folder: str) -> Iterator[None]:
    token = backend_utils.model_folder.set(folder)
    try:
        yield
    finally:
        backend_utils.model_folder.reset(token)


def _finalize(instance: Any, folder: str) -> None:
    with _running(folder):
        instance.finalize()


def load(archive: Archive, modules: ScriptModules, entry: str) -> PythonModel:
    sys.modules["triton_python_backend_utils"] = backend_utils
    folder, file = os.path.split(os.path.join(archive.folder, entry))
    config = configs.read(archive, "python", file)
    with _running(folder):
        model_class = modules.import_file(entry).TritonPythonModel
        if hasattr(model_class, "auto_complete_config"):
            draft = backend_utils.ModelConfig(json.dumps(config))
            config = model_class.auto_complete_config(draft).as_dict()
        return PythonModel(archive, config, model_class, folder)


class PythonModel(TritonModel):
    def __init__(
        self, archive: Archive, config: configs.Config, model_class: Any, folder: str
    ) -> None:
        version = config.pop("version")
        super().__init__(config, archive.name)
        self._folder = folder
        # Triton's form, which has the number of a group of instances and the number in that group.
        interpreter = os.environ.get("PYPLEX_INTERPRETER", "0")
        names = (f"{config['name']}_{group}_{interpreter}" for group in itertools.count())
        self._name = next(name for name in names if (folder, name) not in _instances)
        _instances[folder, self._name] = self
        self.instance = model_class()
        if hasattr(self.instance, "initialize"):
            self.instance.initialize(
                {
                    "model_config": json.dumps(config),
                    "model_instance_kind": "CPU",
                    "model_instance_name": self._name,
                    "model_instance_device_id": "0",
                    "model_repository": archive.folder,
                    "model_version": version,
                    "model_name": config["name"],
                }
            )
        if hasattr(self.instance, "finalize"):
            weakref.finalize(self, _finalize, self.instance, folder)

    def with_transfers(self, wrap: Any) -> PythonModel:
        raise PackageError("a Triton Python model places itself, so it takes no device or dtype")

    def triton_requests(self, calls: list[Call]) -> list[Tensors | tuple[str, str]]:
        """For the server's batches. A failed request gives its error's type and message."""
        return [
            (_type_name(each), str(each)) if isinstance(each, Exception) else each
            for each in self.answer(calls)
        ]

    def run_batch(self, requests: list[Tensors]) -> list[Tensors | Exception]:
        outputs = [output["name"] for output in self.config["output"]]
        with _running(self._folder):
            responses = self.instance.execute(
                [backend_utils.Request(inputs, outputs) for inputs in requests]
            )
            if inspect.iscoroutine(responses):
                import asyncio

                responses = asyncio.run(responses)
        if not isinstance(responses, list) or len(responses) != len(requests):
            raise TypeError("execute() must return a list with one response for each request")
        return [_result_of(response) for response in responses]


def _type_name(error: Exception) -> str:
    return "pyplex.InputError" if isinstance(error, pyplex.InputError) else type(error).__name__


def _result_of(response: Any) -> Tensors | Exception:
    if not isinstance(response, backend_utils.InferenceResponse):
        raise TypeError(f"execute() returned a {type(response).__name__}, not an InferenceResponse")
    error = response.error()
    if error is None:
        return {tensor.name(): tensor.value for tensor in response.output_tensors()}
    if error.code() == backend_utils.TritonError.INVALID_ARG:
        return pyplex.InputError(error.message())
    return backend_utils.TritonModelException(error.message())
