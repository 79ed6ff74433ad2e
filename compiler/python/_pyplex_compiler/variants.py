"""Compiles one module: a graph for each kind of call, kept only if it matches eager."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
from _pyplex import torch_compat
from _pyplex.regions import forms
from _pyplex.regions.labels import digest
from _pyplex.regions.libraries import SUPPORT_LIBRARY, Libraries
from _pyplex.regions.region import Region, meets_conditions

from . import measuring, tracing
from .branches import Branches
from .building import Kernels, build
from .calls import Call
from .errors import Mismatch, Refusal
from .exporting import export
from .recording import Usage
from .toolchain import Toolchain

_MAX_KINDS = 4
_MAX_OTHER_SIZES = 6
# A gain below this may be noise, and is not worth a graph.
MIN_GAIN = 1.05


@dataclasses.dataclass
class Variant:
    entry: dict[str, Any]  # for the manifest
    kernels: Kernels
    is_dynamic: bool
    calls_our_kernels: bool
    scalar_reads: int
    error: float = 0


class Workshop:
    """What the regions of one model share."""

    def __init__(self, toolchain: Toolchain, say: Callable[[str], None]) -> None:
        self.toolchain = toolchain
        self.say = say
        self.files: dict[str, bytes] = {}
        # A model's repeated layers have the same facts, and so the same graphs.
        self.built: dict[str, Variant | Refusal] = {}
        self._libraries: Libraries | None = None

    def libraries(self) -> Libraries:
        if self._libraries is None:
            self.say("compiling the kernels")
            self.files[SUPPORT_LIBRARY] = self.toolchain.prepare()
            self._libraries = Libraries(self.files.__getitem__)
        return self._libraries


class RegionCompiler:
    """Making one, and compile(), raise Refusal."""

    def __init__(self, usage: Usage, workshop: Workshop) -> None:
        if isinstance(usage.module, torch_compat.ScriptModule):
            raise Refusal("it is TorchScript, which torch.export cannot read")
        if usage.unsupported:
            raise Refusal(f"it takes a {usage.unsupported}")
        if sum(count > 0 for count in usage.counts.values()) > _MAX_KINDS:
            raise Refusal("its arguments, apart from tensors, keep changing")
        self._usage, self._module, self._workshop = usage, usage.module, workshop
        self._kinds = sorted(usage.calls, key=lambda kind: -usage.counts[kind])[:_MAX_KINDS]
        self.calls_by_kind = [usage.calls[kind] for kind in self._kinds]
        calls = [call for calls in self.calls_by_kind for call in calls]
        calls += (
            c for each in self.calls_by_kind for c in each[0].with_other_masks() if self._takes(c)
        )
        self._trace, self._state = tracing.trace(self._module, calls)
        self._effects = tracing.Effects(self._module, self._trace, self._state)
        self.variants: list[Variant] = []
        self.gain = 1.0

    def _takes(self, call: Call) -> bool:
        """A mask that hides everything may give NaN or zero, as torch's own kernels differ."""
        outputs: list[Any] = []
        try:
            forms.flatten(call.copy().run(self._module), outputs, objects=True)
        except Exception:
            return False
        return not any(each.isnan().any() for each in outputs)

    def entry(self, variants: list[Variant]) -> dict[str, Any]:
        return {
            "name": self._usage.name,
            "path": self._usage.path,
            "trace": {field: sorted(names) for field, names in self._trace._asdict().items()},
            "facts": self._state.facts,
            "variants": [variant.entry for variant in variants],
        }

    def compile(self) -> None:
        """Leaves `variants` empty if compiling gains nothing."""
        usual, *others = self.calls_by_kind
        try:
            candidates = [self.most_general(usual, Kernels.PYPLEX)]
        except Mismatch:
            candidates = [self.most_general(usual, Kernels.TORCH)]
        if candidates[0].calls_our_kernels:
            with contextlib.suppress(Refusal):
                candidates.append(self._variant(usual, Kernels.TORCH, candidates[0].is_dynamic))
        gains = self._gains(usual[0], candidates)
        self.gain = max(gains)
        best = candidates[gains.index(self.gain)]
        chosen = [best]
        if best.is_dynamic and self._kinds[0] not in self._usage.varies_in_size:
            with contextlib.suppress(Refusal):
                fixed = self._variant(usual, best.kernels, False)
                gains = self._gains(usual[0], [best, fixed])
                if gains[1] >= MIN_GAIN * gains[0]:
                    chosen, self.gain = [fixed, best][: 1 + (gains[0] >= MIN_GAIN)], gains[1]
        if self.gain < MIN_GAIN:
            return
        # A miss is logged and counted, so these are dropped only if they are clearly slower.
        for calls in others:
            with contextlib.suppress(Refusal):
                variant = self.most_general(calls, best.kernels)
                if self._gains(calls[0], [variant])[0] >= 1 / MIN_GAIN:
                    chosen.append(variant)
        self._effects.require_none()
        self.variants = chosen

    def most_general(self, calls: list[Call], kernels: Kernels) -> Variant:
        try:
            return self._variant(calls, kernels, True)
        except Refusal:
            self._effects.require_none()
            return self._variant(calls, kernels, False)

    def _variant(self, calls: list[Call], kernels: Kernels, dynamic: bool) -> Variant:
        layouts = [(tensor.shape, tensor.stride()) for tensor in calls[0].tensors]
        key = digest(
            json.dumps([self._state.facts, calls[0].kind(), layouts, kernels.name, dynamic])
        )
        if key not in self._workshop.built:
            try:
                self._workshop.built[key] = self._build(calls[0], kernels, dynamic, f"{key}.so")
            except Refusal as refusal:
                self._workshop.built[key] = Refusal(str(refusal))
        built = self._workshop.built[key]
        if isinstance(built, Refusal):
            raise built
        error = self._check(built, calls)
        self._effects.require_none()
        return dataclasses.replace(built, error=error)

    def _build(self, call: Call, kernels: Kernels, dynamic: bool, name: str) -> Variant:
        exported = export(self._module, self._state, call, dynamic)
        try:
            forms.builder(exported.result, self._state.classes)
        except forms.UnsupportedValue as error:
            raise Refusal(f"it returns a {error}, which cannot be rebuilt") from error
        self._workshop.libraries()
        is_dynamic, scalar_reads = exported.is_dynamic(), exported.scalar_reads()
        sizes = ", ".join("x".join(map(str, sizes)) or "a scalar" for sizes in call.sizes())
        self._workshop.say(
            f"compiling {self._usage.name} for {sizes or 'no tensors'}"
            f"{' and other sizes' * is_dynamic}, with {kernels.value}"
        )
        built = build(exported, kernels, self._workshop.toolchain)
        self._workshop.files[name] = built.library
        entry = {
            "arguments": call.form,
            "types": call.types(),
            "conditions": built.conditions,
            "library": name,
            "device": exported.device,
            "inputs": exported.inputs,
            "outputs": exported.outputs,
            "result": exported.result,
        }
        return Variant(entry, kernels, is_dynamic, built.calls_our_kernels, scalar_reads)

    def _region(self, variant: Variant) -> Region:
        # Through JSON, as it will come from the file.
        entry = json.loads(json.dumps(self.entry([variant])))
        return Region(self._module, entry, self._workshop.libraries(), lambda message: None)

    def _trials(self, variant: Variant, calls: list[Call]) -> Iterator[Call]:
        random = torch.Generator().manual_seed(0)

        def is_taken(call: Call) -> bool:
            return meets_conditions(variant.entry["conditions"], call.tensors)

        for call in [calls[0], *filter(is_taken, calls[1:])]:
            yield call
            yield call.with_other_values(random, shuffles_integers=False)
            yield call.with_other_values(random, shuffles_integers=True)
        yield from filter(self._takes, calls[0].with_other_masks())
        if variant.is_dynamic:
            resized = filter(is_taken, calls[0].with_other_sizes())
            for call in itertools.islice(resized, _MAX_OTHER_SIZES):
                yield call.with_other_values(random, shuffles_integers=False)

    def _check(self, variant: Variant, calls: list[Call]) -> float:
        """Returns the largest error."""
        region = self._region(variant)
        branches = Branches(variant.scalar_reads)
        largest = 0.0
        for call in self._trials(variant, calls):
            actual = region.run_compiled(*call.arguments())
            try:
                expected = call.run(self._module)
            except Exception as error:
                if actual is NotImplemented:
                    continue
                raise Refusal("its compiled code takes an input that eager refuses") from error
            if actual is NotImplemented:
                self._effects.require_none()
                raise Refusal(f"its compiled code did not run: {region.last_miss}")
            branches.run(functools.partial(call.run, self._module))
            others = [*call.tensors, *self._state.tensors.values()]
            largest = max(largest, measuring.result_error(actual, expected, others))
        branches.require_all_tried()
        return largest

    def _gains(self, call: Call, variants: list[Variant]) -> list[float]:
        args, kwargs = call.arguments()

        def through(function: Callable[..., Any]) -> Callable[[], Any]:
            return lambda: function(*args, **kwargs)

        eager = through(torch_compat.eager_call_of(self._module))
        regions = (through(self._region(variant)) for variant in variants)
        eager_seconds, *seconds = measuring.seconds_per_call(eager, *regions)
        return [eager_seconds / each for each in seconds]
