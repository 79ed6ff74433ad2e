"""Compiles a module inside `pyplex python`, and compares it with an eager twin."""

import json
from unittest import mock

import _pyplex_native
import torch
from _pyplex.regions import manifest
from _pyplex_compiler.building import Kernels
from _pyplex_compiler.recording import find_modules, record
from _pyplex_compiler.variants import RegionCompiler


def region_compiler(model, examples, workshop):
    """Each example is a tuple of arguments. Raises Refusal."""
    usages = find_modules(model)
    record(model, usages, [(example, {}) for example in examples])
    return RegionCompiler(usages[0], workshop)


@torch.no_grad()
def compile_whole(model, examples, workshop):
    """The manifest's entry, with one graph for the first example's kind. Nothing is timed."""
    compiler = region_compiler(model, examples, workshop)
    variant = compiler.most_general(compiler.calls_by_kind[0], Kernels.PYPLEX)
    return json.loads(json.dumps(compiler.entry([variant])))


class Twins:
    """Two equal models, of which one has the region."""

    def __init__(self, make, entry, workshop):
        self.eager, self.optimized = make(), make()
        self.warnings = []
        manifest.install(self.optimized, [entry], workshop.libraries(), self.warnings.append)

    def change(self, action):
        for model in (self.eager, self.optimized):
            with torch.no_grad():
                action(model)

    def call(self, *args, **kwargs):
        """Checks that both give the same result or error. Returns whether compiled code ran."""
        with mock.patch.object(_pyplex_native, "count_fallback") as fallback:
            expected, actual = (_outcome(m, args, kwargs) for m in (self.eager, self.optimized))
        assert type(actual) is type(expected)
        if isinstance(expected, Exception):
            assert str(actual) == str(expected)
        else:
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
        return not fallback.called


def _outcome(model, args, kwargs):
    torch.manual_seed(0)
    try:
        return model(*args, **kwargs)
    except Exception as error:
        return error
