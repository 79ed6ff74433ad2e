"""Every private name of torch that the compiler uses. All are in both 2.14 and 2.16.

Importing this module imports Inductor, which takes seconds.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch._export.utils import _compiling_state_context
from torch._inductor import compile_fx, config, cpu_vec_isa, ir, lowering
from torch._inductor.codegen.cpp_utils import cexpr as cpp_expression
from torch._inductor.virtualized import V
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["cpp_expression", "ir", "lowering"]

aten = torch.ops.aten
CPU_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
ASSERT = aten._assert_async.msg
SCALAR_READS = (aten._local_scalar_dense.default, aten.item.default)
VECTOR_ISAS = {"AVX512": "VecAVX512", "AVX2": "VecAVX2", "NEON": "VecNEON"}


def current_node() -> torch.fx.Node:
    """The node that Inductor is lowering."""
    return V.graph.current_node


def known_equal(left: Any, right: Any) -> bool:
    """For every size that the graph takes."""
    return bool(V.graph.sizevars.statically_known_equals(left, right))


def simplify(expression: Any) -> Any:
    return V.graph.sizevars.simplify(expression)


@contextlib.contextmanager
def replacing_lowerings(replacements: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """A replacement returns None to leave a node to Inductor's own lowering."""

    def either(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
        def lower(*args: Any, **kwargs: Any) -> Any:
            result = ours(*args, **kwargs)
            return theirs(*args, **kwargs) if result is None else result

        return lower

    table = lowering.lowerings
    with mock.patch.dict(table, {op: either(f, table[op]) for op, f in replacements.items()}):
        yield


def generate_code(
    graph: torch.fx.GraphModule, instruction_set: str, options: dict[str, Any]
) -> list[str]:
    """Runs AOTInductor on a graph whose nodes have fake values. Returns the files' paths."""
    inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    # Inductor would find the instruction set by compiling a probe for each one that the CPU has.
    isas = [
        getattr(cpu_vec_isa, VECTOR_ISAS[name])() for name in VECTOR_ISAS.keys() & {instruction_set}
    ]
    with (
        mock.patch.object(cpu_vec_isa, "valid_vec_isa_list", lambda: isas),
        config.patch({"cpp.vec_isa_ok": True}),
        _compiling_state_context(),
    ):
        return list(compile_fx.compile_fx_aot(graph, inputs, config_patches=options))


def size_conditions(tensors: list[Any]) -> list[str]:
    """What export and Inductor have assumed of these fake tensors, named t[0] and so on."""
    from torch._dynamo.source import LocalSource

    if not tensors:
        return []
    sources = [LocalSource(f"t{index}") for index in range(len(tensors))]
    conditions = tensors[0].fake_mode.shape_env.produce_guards(
        tensors, sources, ignore_static=False
    )
    for index in range(len(tensors)):
        conditions = [each.replace(f"L['t{index}']", f"t[{index}]") for each in conditions]
    return list(conditions)


def observing_operators(note: Callable[[Any, Any], None]) -> Any:
    """A context in which each operator is passed to `note`, with its result."""

    class Observer(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = op(*args, **kwargs or {})
            note(op, result)
            return result

    return Observer()


def times_written(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def reset_caches() -> None:
    """Inductor would otherwise keep every graph that it has compiled."""
    torch._dynamo.reset()


def sizes_of(fake_tensor: Any) -> list[Any]:
    """As the expressions that lowerings use."""
    return [
        size.node.expr if isinstance(size, torch.SymInt) else size for size in fake_tensor.shape
    ]
