"""Finds where a module's Python looks at a tensor's values in a way that its graph does not.

Export usually fails on such code. But some code skips the look while it is exported, as
transformers does when it asks whether a mask hides anything. And export bakes in the value of a
tensor that is not a registered buffer. The graph is then right only if the answer makes no
difference. That is taken as shown if it was true in one trial and false in another, and the graph
matched eager in both.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from _pyplex.regions.labels import is_library

from . import torch_internals as internals
from .errors import Refusal


class Branches:
    def __init__(self, graph_reads: int) -> None:
        """`graph_reads` is how many values the graph itself takes out of tensors."""
        self._graph_reads = graph_reads
        self._outcomes: defaultdict[tuple[str, int], set[Any]] = defaultdict(set)

    def run(self, call: Callable[[], Any]) -> None:
        """Runs an eager call, and notes the values that it reads. Raises Refusal."""
        reads = []
        nests = False

        def note(operator: Any, result: Any) -> None:
            nonlocal nests
            nests |= "nested" in operator.name()
            if torch.Tag.data_dependent_output in operator.tags:
                reads.append((_place_in_model(), result))

        with internals.observing_operators(note):
            call()
        if nests:
            raise Refusal("it makes nested tensors, which leave out padding as its graph does not")
        if len(reads) > self._graph_reads:
            for place, result in reads:
                self._outcomes[place].add(result if isinstance(result, bool) else None)

    def require_all_tried(self) -> None:
        for (function, line), outcomes in self._outcomes.items():
            if outcomes != {True, False}:
                raise Refusal(
                    f"its Python depends on a tensor's values, in {function}, line {line}"
                )


def _place_in_model() -> tuple[str, int]:
    frame: FrameType = sys._getframe()
    while frame.f_back is not None:
        module = str(frame.f_globals.get("__name__"))
        if not is_library(module) and not module.startswith(str(__package__)):
            break
        frame = frame.f_back
    return frame.f_code.co_name, frame.f_lineno
