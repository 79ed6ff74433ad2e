"""From one call of a module to a graph that takes the module's weights as inputs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import torch
from _pyplex.regions import forms
from _pyplex.regions.state import State
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from . import torch_internals as internals
from .calls import Call
from .errors import Refusal, first_line
from .torch_internals import aten

# The position of the index. Eager refuses a negative one, which Inductor may count from the end.
_INDEX_ARGUMENTS = {aten.embedding: 1, aten.index_select: 2, aten.gather: 2, aten.scatter: 2}
_INDEX_ARGUMENTS |= {aten.scatter_add: 2, aten.scatter_reduce: 2, aten.index_add: 2}
_INDEX_ARGUMENTS |= {aten.index_copy: 2, aten.one_hot: 0}
_DIVISIONS = (aten.div, aten.floor_divide, aten.remainder, aten.fmod)


@dataclasses.dataclass
class Exported:
    graph: torch.fx.GraphModule
    inputs: list[int | str]  # each an index among the call's tensors, or a weight's path
    arguments: list[Any]  # fake tensors, in the order of the call's
    result: forms.Form
    outputs: int
    device: str

    def is_dynamic(self) -> bool:
        return any(isinstance(size, torch.SymInt) for t in self.arguments for size in t.shape)

    def scalar_reads(self) -> int:
        return sum(node.target in internals.SCALAR_READS for node in self.graph.graph.nodes)

    def conditions(self) -> list[str]:
        """Ask after compiling, which adds to them."""
        # No address depends on the stride of a dimension of size 1, and graphs ignore offsets.
        idle = [
            f"t[{index}].stride()[{dimension}] == "
            for index, tensor in enumerate(self.arguments)
            for dimension, size in enumerate(tensor.shape)
            if isinstance(size, int) and size == 1
        ]
        return [
            condition
            for condition in internals.size_conditions(self.arguments)
            if not condition.startswith(tuple(idle))
            and not re.fullmatch(
                r"t\[\d+\]\.storage_offset\(\) == \d+|.*<= t\[\d+\]\.storage_offset\(\)", condition
            )
        ]


class _OnTensors(torch.nn.Module):
    """Export then needs to know nothing of the model's own types."""

    def __init__(self, module: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.module = module
        # Export watches a module's attributes, but not a function's.
        result: list[forms.Form] = []

        def outputs_for(tensors: Any) -> list[Any]:
            args, kwargs = call.arguments_from(tensors)
            outputs: list[Any] = []
            result[:] = [forms.flatten(module(*args, **kwargs), outputs, objects=True)]
            return outputs

        # Eager may take a fast path that lays its result out otherwise.
        are_contiguous = [each.is_contiguous() for each in outputs_for(call.copy().tensors)]

        def run(tensors: Any) -> tuple[Any, ...]:
            pairs = zip(outputs_for(tensors), are_contiguous, strict=True)
            return tuple(each.contiguous() if wanted else each for each, wanted in pairs)

        self.run = run
        self.result: Callable[[], forms.Form] = lambda: result[0]

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return self.run(tensors)


def export(module: torch.nn.Module, state: State, call: Call, dynamic: bool) -> Exported:
    """With `dynamic`, each size above 1 may vary as far as the code allows. Raises Refusal."""
    tensors = tuple(call.copy().tensors)
    shapes = tuple(
        {i: torch.export.Dim.AUTO for i, size in enumerate(tensor.shape) if dynamic and size > 1}
        for tensor in tensors
    )
    try:
        wrapper = _OnTensors(module, call)
        program = torch.export.export(
            wrapper, tensors, dynamic_shapes=(shapes,) if any(shapes) else None, strict=False
        ).run_decompositions({})
    except forms.UnsupportedValue as error:
        raise Refusal(f"it returns a {error}") from error
    except Exception as error:
        if "DataDependent" in type(error).__name__:
            raise Refusal("its Python depends on a tensor's values") from error
        raise Refusal(f"torch.export failed: {first_line(error)}") from error

    signature = program.graph_signature
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in signature.output_specs):
        raise Refusal("it writes to an argument or a weight")
    if not signature.output_specs:
        raise Refusal("it returns no tensor")
    graph = program.graph_module
    inputs: list[int | str] = []
    arguments: list[Any] = []
    placeholders = graph.graph.find_nodes(op="placeholder")
    first_operation = placeholders[-1].next if placeholders else None
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(len(arguments))
            arguments.append(node.meta["val"])
            continue
        value = {**program.state_dict, **program.constants}.get(str(spec.target))
        if node.users and (path := _path_of(value, state)):
            inputs.append(path)
            continue
        if node.users:
            if not all(
                user.target is aten.lift_fresh_copy.default or "lifted_tensor" in node.name
                for user in node.users
            ):
                raise Refusal(f"it uses the tensor {spec.target}, which cannot be watched")
            # A literal, as in torch.tensor([1, 2]).
            graph.register_buffer(node.name, value)
            with graph.graph.inserting_before(first_operation):
                node.replace_all_uses_with(graph.graph.get_attr(node.name), propagate_meta=True)
        graph.graph.erase_node(node)
    _check_operators(graph)
    graph.recompile()

    values = (node.meta["val"] for node in graph.graph.find_nodes(op="placeholder"))
    device = max((str(value.device) for value in values), key=lambda d: d != "cpu", default="cpu")
    return Exported(graph, inputs, arguments, wrapper.result(), len(signature.output_specs), device)


def _path_of(value: Any, state: State) -> str | None:
    paths = [path for path, tensor in state.tensors.items() if tensor is value]
    if not paths and isinstance(value, torch.Tensor):
        paths = [path for path, tensor in state.tensors.items() if _is_alias(tensor, value)]
    return paths[0] if len(paths) == 1 else None


def _is_alias(left: Any, right: Any) -> bool:
    return bool(left.dtype == right.dtype and left.device == right.device and left.is_set_to(right))


def _check_operators(root: torch.fx.GraphModule) -> None:
    """Refuses what compiled code would do otherwise than eager, or adds the check that it lacks."""
    for graph in (each for each in root.modules() if isinstance(each, torch.fx.GraphModule)):
        for node in list(graph.graph.nodes):
            operator = getattr(node.target, "overloadpacket", None)
            value = node.meta.get("val")
            # Torch would take such a size to be at least 2, and not check.
            if isinstance(value, torch.Tensor) and free_unbacked_symbols(value):
                raise Refusal("the size of one of its tensors depends on another's values")
            if operator in (aten.as_strided, aten.as_strided_scatter):
                raise Refusal("it uses as_strided")
            if operator in _DIVISIONS and not node.meta["val"].is_floating_point():
                divisor = getattr(node.args[1], "meta", {}).get("val")
                if isinstance(divisor, torch.Tensor) and not node.meta["val"].is_complex():
                    raise Refusal("it divides integers by a tensor, and a zero there could crash")
            if operator in _INDEX_ARGUMENTS:
                _assert_not_negative(node.args[_INDEX_ARGUMENTS[operator]], node)
        graph.recompile()


def _assert_not_negative(index: Any, before: torch.fx.Node) -> None:
    with before.graph.inserting_before(before):
        each = before.graph.call_function(aten.ge.Scalar, (index, 0))
        every = before.graph.call_function(aten.all.default, (each,))
        before.graph.call_function(internals.ASSERT, (every, "an index is negative"))
