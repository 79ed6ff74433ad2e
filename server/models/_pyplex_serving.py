"""The server's part inside each interpreter. It runs as a model loads, and never for a request."""

from __future__ import annotations

import inspect
import re
from typing import Any

import torch

# Name, annotation, whether it has a default, and the name of its inspect.Parameter kind.
Parameter = tuple[str, str, bool, str]


class Served:
    """A replica. The server calls its `call`."""

    def __init__(self, model: Any, method: str, call_eval: bool) -> None:
        if call_eval:
            model.eval()
        self.model = model
        self.call = getattr(model, method) if method else model
        if not callable(self.call):
            kind = type(self.call).__name__
            raise TypeError(f'a {kind} cannot be called. Set "pickle" or "method" for this model')

    def describe(self) -> tuple[list[Parameter], bool]:
        """The parameters, and whether a layer that acts on it is in training mode."""
        layers = self.model.modules() if isinstance(self.model, torch.nn.Module) else ()
        training = any(
            getattr(layer, "training", False)
            and re.search(
                "Dropout|BatchNorm", getattr(layer, "original_name", type(layer).__name__)
            )
            for layer in layers
        )
        return _parameters(self.call), training


def _parameters(target: Any) -> list[Parameter]:
    function = target.forward if isinstance(target, torch.nn.Module) else target
    if isinstance(function, torch.ScriptMethod):
        return [
            (
                argument.name,
                _simplified(str(argument.type)),
                argument.has_default_value(),
                "KEYWORD_ONLY" if argument.kwarg_only else "POSITIONAL_OR_KEYWORD",
            )
            for argument in function.schema.arguments[1:]
        ]
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return [("args", "", False, "VAR_POSITIONAL")]
    keywords = _exported_keywords(target)
    return [
        (
            name,
            _simplified(inspect.formatannotation(parameter.annotation)),
            parameter.default is not parameter.empty,
            "KEYWORD_ONLY" if name in keywords else parameter.kind.name,
        )
        for name, parameter in signature.parameters.items()
    ]


def _exported_keywords(target: Any) -> list[str]:
    """An export takes by keyword exactly what its example did, whatever its signature says."""
    spec = getattr(target, "_in_spec", None)
    if spec is None or spec.num_children != 2:
        return []
    return list(spec.unflatten([None] * spec.num_leaves)[1])


def _simplified(annotation: str) -> str:
    """Spells a type as "str" or "list[str]", also from Optional[typing.List[str]]."""
    text = re.sub(r"[\s'\"]|typing\.|collections\.abc\.", "", annotation)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1", text).removesuffix("|None").removeprefix("None|")
    return re.sub(r"\b(List|Sequence|Iterable)\[", "list[", text)
