"""What a model takes, for ReplicatedObj::signature."""

from __future__ import annotations

import inspect
import re
import sys
from typing import Any

from . import torch_compat

# Its name, the number of its inspect.Parameter kind, its annotation, and whether it has a default.
Parameter = tuple[str, int, str, bool]


def describe(model: Any, method: str) -> tuple[list[Parameter], bool] | str:
    """The parameters and whether the model is in training mode, or why it cannot be called."""
    if type(model).__module__ == "_pyplex.transfers":
        model = model.__wrapped__
    target = getattr(model, method) if method else model
    if not callable(target):
        return f"a {type(target).__name__} cannot be called"
    return _parameters(target), _is_training(model)


def _is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _is_training(model: Any) -> bool:
    """Whether a layer whose result depends on the training mode is in that mode."""
    return _is_module(model) and any(
        getattr(layer, "training", False)
        and re.search("Dropout|BatchNorm", getattr(layer, "original_name", type(layer).__name__))
        for layer in model.modules()
    )


def _parameters(target: Any) -> list[Parameter]:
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
        signature = inspect.signature(function)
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


def _exported_keywords(target: Any) -> list[str]:
    """An export takes by keyword exactly what its example did, whatever its signature says."""
    spec = getattr(target, torch_compat.INPUT_SPEC, None)
    if spec is None or spec.num_children != 2:
        return []
    return list(spec.unflatten([None] * spec.num_leaves)[1])


def _simplified(annotation: str) -> str:
    """Spells a type as "str" or "list[str]", also from Optional[typing.List[str]]."""
    text = re.sub(r"[\s'\"]|typing\.|collections\.abc\.", "", annotation)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1", text).removesuffix("|None").removeprefix("None|")
    return re.sub(r"\b(List|Sequence|Iterable)\[", "list[", text)
