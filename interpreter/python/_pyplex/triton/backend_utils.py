"""What a model imports as triton_python_backend_utils. The names are Triton's."""

from __future__ import annotations

import contextvars
import json
import logging
from collections.abc import Iterable
from typing import Any

import numpy
import pyplex

from .model import Tensors, as_text, dtype_of

# The version's folder, while a model's code runs.
model_folder: contextvars.ContextVar[str] = contextvars.ContextVar("model_folder")

_logger = logging.getLogger("triton_python_backend_utils")

# Triton numbers its types from 1, in this order.
_TYPES = [
    f"TYPE_{name}"
    for name in (
        *("BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64"),
        *("FP16", "FP32", "FP64", "STRING"),
    )
]
TRITON_STRING_TO_NUMPY = {
    name: numpy.dtype(dtype_of(name).replace("text", "object")).type for name in _TYPES
}


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"pyplex's triton_python_backend_utils has no {name}. See docs/reference/triton.md"
    )


class TritonModelException(Exception):
    def message(self) -> str:
        return str(self)


class TritonError:
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS = range(7)
    CANCELLED = 7

    def __init__(self, message: str, code: int = INTERNAL) -> None:
        self._message, self._code = str(message), code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code


class Tensor:
    def __init__(self, name: str, array: Any) -> None:
        if not isinstance(array, (numpy.ndarray, numpy.generic)):
            raise TypeError(f"Tensor takes a numpy array, and not a {type(array).__name__}")
        self.label = name
        # A copy, since a model may reuse its array for the next request of the batch.
        self.value = as_text(array) if array.dtype.kind in "OSUT" else numpy.array(array)

    @classmethod
    def over(cls, name: str, value: Any) -> Tensor:
        tensor = cls.__new__(cls)
        tensor.label, tensor.value = name, value
        return tensor

    @classmethod
    def from_dlpack(cls, name: str, source: Any) -> Tensor:
        import torch

        return cls.over(name, torch.from_dlpack(source).cpu())

    def name(self) -> str:
        return self.label

    def shape(self) -> list[int]:
        return list(self.value.shape)

    def as_numpy(self) -> Any:
        return self.value if isinstance(self.value, numpy.ndarray) else self.value.numpy()

    def triton_dtype(self) -> int:
        return numpy_to_triton_type(self.as_numpy().dtype)

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return self.value.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self.value.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.value.__dlpack_device__()


class InferenceRequest:
    """A model makes one of these only to call another model."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TritonModelException(
            "pyplex does not support calling another model with InferenceRequest (BLS)"
        )


class Request(InferenceRequest):
    """What execute() is given."""

    def __init__(self, inputs: Tensors, outputs: list[str]) -> None:
        self._inputs = [Tensor.over(name, value) for name, value in inputs.items()]
        self._outputs = outputs
        self.is_cancelled = pyplex.cancellation_check()

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def requested_output_names(self) -> list[str]:
        """All of them. The server then sends those that the client has asked for."""
        return list(self._outputs)

    def request_id(self) -> str:
        return ""

    def correlation_id(self) -> int:
        return 0

    def flags(self) -> int:
        return 0

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"in pyplex, a request has no {name}. See docs/reference/triton.md")


class InferenceResponse:
    def __init__(
        self, output_tensors: Iterable[Tensor] = (), error: TritonError | str | None = None
    ) -> None:
        self._tensors = list(output_tensors)
        if not all(isinstance(tensor, Tensor) for tensor in self._tensors):
            raise TypeError("each of a response's output_tensors must be a Tensor")
        self._error = TritonError(error) if isinstance(error, str) else error

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error


class Logger:
    INFO, WARNING, ERROR, VERBOSE = logging.INFO, logging.WARNING, logging.ERROR, logging.DEBUG

    log_info = staticmethod(_logger.info)
    log_warn = staticmethod(_logger.warning)
    log_error = staticmethod(_logger.error)
    log_verbose = staticmethod(_logger.debug)

    @staticmethod
    def log(message: str, level: int = INFO) -> None:
        _logger.log(level, message)


class ModelConfig:
    """What auto_complete_config() is given."""

    def __init__(self, model_config: str) -> None:
        self._config = json.loads(model_config)

    def as_dict(self) -> dict[str, Any]:
        return self._config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if max_batch_size < self._config["max_batch_size"]:
            raise ValueError(f"config.pbtxt has a max_batch_size above {max_batch_size}")
        self._config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: dict[str, bool]) -> None:
        self._config["model_transaction_policy"] = transaction_policy_dict

    def add_input(self, input: dict[str, Any]) -> None:
        self._add("input", input)

    def add_output(self, output: dict[str, Any]) -> None:
        self._add("output", output)

    def _add(self, kind: str, tensor: dict[str, Any]) -> None:
        if not tensor.keys() >= {"name", "data_type", "dims"}:
            raise ValueError(f"an {kind} needs a name, a data_type and dims")
        tensor = tensor | {"dims": list(tensor["dims"])}
        known = _config_named(self._config[kind], tensor["name"])
        if known is None:
            self._config[kind].append(tensor)
            return
        for key, unset in (("data_type", "TYPE_INVALID"), ("dims", [])):
            if known[key] not in (unset, tensor[key]):
                raise ValueError(f"config.pbtxt gives the {kind} {tensor['name']} another {key}")
        known.update(tensor)


def _config_named(tensors: list[dict[str, Any]], name: str) -> dict[str, Any] | None:
    return next((tensor for tensor in tensors if tensor["name"] == name), None)


def get_input_config_by_name(model_config: dict[str, Any], name: str) -> dict[str, Any] | None:
    return _config_named(model_config.get("input", []), name)


def get_output_config_by_name(model_config: dict[str, Any], name: str) -> dict[str, Any] | None:
    return _config_named(model_config.get("output", []), name)


def get_input_tensor_by_name(inference_request: Request, name: str) -> Tensor | None:
    return next((each for each in inference_request.inputs() if each.name() == name), None)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return next((each for each in inference_response.output_tensors() if each.name() == name), None)


def get_model_dir() -> str:
    return model_folder.get()


def using_decoupled_model_transaction_policy(model_config: dict[str, Any]) -> bool:
    return model_config.get("model_transaction_policy", {}).get("decoupled", False)


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return TRITON_STRING_TO_NUMPY[_TYPES[data_type - 1]]


def numpy_to_triton_type(data_type: Any) -> int:
    kind = numpy.dtype(data_type)
    types = [numpy.dtype(each) for each in TRITON_STRING_TO_NUMPY.values()]
    return 1 + types.index(numpy.dtype(object) if kind.kind == "S" else kind)
