"""What a model takes, for ReplicatedObj::signature."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from . import exported_signatures, torch_compat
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
        hints = Hints(exported_signatures.outputs(target) or _annotated_outputs(target))
    parameters = parameters_of(target) if hints.parameters is None else hints.parameters
    example = hints.example or _example(parameters)
    exported = exported_signatures.example_arguments(target, [each[0] for each in parameters])
    parameters = [
        (name, kind, annotation or exported_signatures.annotation_of(exported.get(name)), optional)
        for name, kind, annotation, optional in parameters
    ]
    inputs = exported_signatures.inputs(exported)
    training = _is_training(model)
    return parameters, training, hints.outputs, example, hints.batch_rows, inputs, _yields(target)


def _example(parameters: list[Parameter]) -> dict[str, object]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    example = {
        name: None if kind == inspect.Parameter.POSITIONAL_ONLY else example_of(annotation)
        for name, kind, annotation, has_default in parameters
        if not has_default and kind not in variadic
    }
    return {} if None in example.values() else example


def _function_of(target: Any) -> Any:
    function = target.forward if _is_module(target) else target
    is_plain = inspect.isroutine(function) or inspect.isgeneratorfunction(function)
    return function if is_plain else type(function).__call__


def _yields(target: Any) -> bool:
    function = _function_of(target)
    try:
        return inspect.isgeneratorfunction(function) or _is_iterator(_returned_by(function))
    except Exception:  # evaluating an annotation may raise anything
        return False


def _returned_by(function: Any) -> Any:
    return typing.get_type_hints(function)["return"]


def _is_iterator(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in (Iterator, Generator)


def _annotated_outputs(target: Any) -> list[Output]:
    """For a generator, those of each item."""
    try:
        kind = _returned_by(_function_of(target))
        return _outputs_of(typing.get_args(kind)[0] if _is_iterator(kind) else kind, "", 0)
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
