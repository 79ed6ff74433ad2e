"""What a model takes, for ReplicatedObj::signature."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
import typing
from typing import Any, NamedTuple

from . import torch_compat
from .examples import example_of
from .reachable import reachable

# Its name, the number of its inspect.Parameter kind, its annotation, and whether it has a default.
Parameter = tuple[str, int, str, bool]

# Its name, a DType's name or "text", and its shape.
Output = tuple[str, str, list[int]]

_DTYPES = {str: "text", bytes: "text", int: "int64", float: "float64", bool: "bool"}


class Hints(NamedTuple):
    """What one of our own models knows of itself, in its attribute `hints`."""

    outputs: list[Output]
    batch_rows: int = 0
    example: dict[str, object] | None = None
    parameters: list[Parameter] | None = None


def describe(model: Any, method: str) -> tuple[Any, ...] | str:
    """The members of a Signature in order, or why the model cannot be called."""
    if type(model).__module__ == "_pyplex.transfers":
        model = model.__wrapped__
    target = getattr(model, method) if method else model
    if not callable(target):
        return f"a {type(target).__name__} cannot be called"
    hints = getattr(target, "hints", None)
    if not isinstance(hints, Hints):
        hints = Hints(_annotated_outputs(target))
    parameters = parameters_of(target) if hints.parameters is None else hints.parameters
    example = hints.example or _example(parameters)
    return parameters, _is_training(model), hints.outputs, example, hints.batch_rows


def _example(parameters: list[Parameter]) -> dict[str, object]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    example = {
        name: None if kind == inspect.Parameter.POSITIONAL_ONLY else example_of(annotation)
        for name, kind, annotation, has_default in parameters
        if not has_default and kind not in variadic
    }
    return {} if None in example.values() else example


def _annotated_outputs(target: Any) -> list[Output]:
    function = target.forward if _is_module(target) else target
    if not inspect.isroutine(function):
        function = type(function).__call__
    try:
        return _outputs_of(typing.get_type_hints(function)["return"], "", 0)
    except Exception:  # evaluating an annotation may raise anything
        return []


def _outputs_of(kind: Any, name: str, rank: int) -> list[Output]:
    """Names them as the server will. Raises TypeError where the annotation says too little."""
    if kind in _DTYPES:
        return [(name or "output_0", _DTYPES[kind], [-1] * rank)]
    if typing.get_origin(kind) is list:
        return _outputs_of(typing.get_args(kind)[0], name, rank + 1)
    if not (
        typing.is_typeddict(kind) or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    ):
        raise TypeError(kind)
    return [
        output
        for field, inner in typing.get_type_hints(kind).items()
        for output in _outputs_of(inner, f"{name}.{field}" if name else field, rank)
    ]


def _is_module(value: object) -> bool:
    return "torch" in sys.modules and issubclass(type(value), sys.modules["torch"].nn.Module)


def _is_training(model: Any) -> bool:
    """Whether a layer whose result depends on the training mode is in that mode."""
    layers = model.modules() if _is_module(model) else filter(_is_module, reachable(model))
    return any(
        getattr(layer, "training", False)
        and re.search("Dropout|BatchNorm", getattr(layer, "original_name", type(layer).__name__))
        for layer in layers
    )


def parameters_of(target: Any) -> list[Parameter]:
    function = target.forward if _is_module(target) else target
    kinds = inspect.Parameter
    if type(function).__name__ == "ScriptMethod":
        return [
            (
                argument.name,
                int(kinds.KEYWORD_ONLY if argument.kwarg_only else kinds.POSITIONAL_OR_KEYWORD),
                _simplified(str(argument.type)),
                argument.has_default_value(),
            )
            for argument in function.schema.arguments[1:]
        ]
    try:
        signature = _signature(function)
    except (TypeError, ValueError):
        return [("args", int(kinds.VAR_POSITIONAL), "", False)]
    keywords = _exported_keywords(target)
    return [
        (
            name,
            int(kinds.KEYWORD_ONLY if name in keywords else parameter.kind),
            ""
            if parameter.annotation is parameter.empty
            else _simplified(inspect.formatannotation(parameter.annotation)),
            parameter.default is not parameter.empty,
        )
        for name, parameter in signature.parameters.items()
    ]


def _signature(function: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        import annotationlib

        # Annotations are evaluated now, and may name what is imported only under TYPE_CHECKING.
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def _exported_keywords(target: Any) -> list[str]:
    """An export takes by keyword exactly what its example did, whatever its signature says."""
    spec = getattr(target, torch_compat.INPUT_SPEC, None)
    if spec is None or spec.num_children != 2:
        return []
    return list(spec.unflatten([None] * spec.num_leaves)[1])


def _simplified(annotation: str) -> str:
    """Spells a type as "str" or "list[str]", also from Optional[typing.List[str]]."""
    annotation = re.sub(r"ForwardRef\('([^']*)'[^()]*\)", r"\1", annotation)
    text = re.sub(r"[\s'\"]|typing\.|collections\.abc\.", "", annotation)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1", text).removesuffix("|None").removeprefix("None|")
    return re.sub(r"\b(List|Sequence|Iterable)\[", "list[", text)
