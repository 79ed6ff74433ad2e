"""Makes Inductor call the kernels in compiler/kernels for the operators that take most of the time.

A lowering turns one operator into Inductor's loops and buffers. Each of these returns None for a
case that our kernel does not cover, which Inductor then lowers in its own way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from . import torch_internals as internals
from .torch_internals import aten, ir, known_equal, lowering

NAMESPACE = "pyplex::kernels"


class _KernelCall(ir.ExternKernelOut):
    """`arguments` gets the inputs once their layouts are final. The output is passed last."""

    def __init__(
        self, kernel: str, size: Sequence[Any], inputs: list[Any], arguments: Callable[..., Any]
    ) -> None:
        size = [sympy.sympify(each) for each in size]
        strides = ir.FlexibleLayout.contiguous_strides(size)
        layout = ir.FixedLayout(torch.device("cpu"), torch.float32, size, strides)
        present = [each for each in inputs if each is not None]
        super().__init__(layout, present, python_kernel_name=kernel, cpp_kernel_name=kernel)
        self.our_kernel, self.our_arguments = kernel, arguments

    def codegen(self, wrapper: Any) -> None:
        arguments = ", ".join(map(_cpp, [*self.our_arguments(*self.inputs), self]))
        wrapper.writeline(f"{NAMESPACE}::{self.our_kernel}({arguments});")


def _cpp(value: Any) -> str:
    """A tensor becomes a pointer, and a list a struct."""
    if value is None:
        return "nullptr"
    if isinstance(value, (list, tuple)):
        return f"{{{', '.join(map(_cpp, value))}}}"
    if isinstance(value, ir.IRNode):
        offset = value.get_layout().offset if isinstance(value, ir.ReinterpretView) else 0
        return f"static_cast<float*>({value.get_name()}.data_ptr()) + {_cpp(offset)}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"static_cast<float>({value!r})"
    return str(internals.cpp_expression(internals.simplify(sympy.sympify(value))))


def _call(*arguments: Any) -> Any:
    return ir.TensorBox.create(_KernelCall(*arguments))


def _are_cpu_floats(*tensors: Any) -> bool:
    return all(
        each.get_dtype() == torch.float32 and each.get_device().type == "cpu"
        for each in tensors
        if each is not None
    )


def _contiguous(tensor: Any) -> Any:
    if tensor is None:
        return None
    return ir.ExternKernel.require_contiguous(ir.ExternKernel.realize_input(tensor))


def _has_unit_stride(tensor: Any, dimension: int) -> bool:
    """Only for a tensor whose layout is settled."""
    return not isinstance(tensor.get_layout(), ir.FlexibleLayout) and (
        known_equal(tensor.get_stride()[dimension], 1)
        or known_equal(tensor.get_size()[dimension], 1)
    )


def _with_contiguous_rows(tensor: Any) -> Any:
    tensor = ir.ExternKernel.realize_input(tensor)
    return tensor if _has_unit_stride(tensor, -1) else _contiguous(tensor)


def _matrix(tensor: Any, transposed: bool = False) -> list[Any]:
    size, stride = tensor.get_size(), tensor.get_stride()
    return [tensor, size[1], size[0], stride[1]] if transposed else [tensor, *size, stride[0]]


def _addmm(bias: Any, left: Any, right: Any, *, alpha: Any = 1, beta: Any = 1) -> Any:
    rows, columns = left.get_size()[0], right.get_size()[1]
    if not _are_cpu_floats(bias, left, right) or (alpha, beta) != (1, 1):
        return None
    if bias is not None and not (
        len(bias.get_size()) == 1 and known_equal(bias.get_size()[0], columns)
    ):
        return None
    right = ir.ExternKernel.realize_input(right)
    is_linear = _has_unit_stride(right, 0)
    inputs = [_with_contiguous_rows(left), right if is_linear else _with_contiguous_rows(right)]

    def arguments(left: Any, right: Any, bias: Any = None) -> list[Any]:
        return [_matrix(left), _matrix(right, is_linear), bias]

    kernel = "linear" if is_linear else "matmul"
    return _call(kernel, [rows, columns], [*inputs, _contiguous(bias)], arguments)


def _mm(left: Any, right: Any) -> Any:
    return _addmm(None, left, right)


def _convolution(images: Any, filters: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, _, groups = options
    sides = len(filters.get_size()) - 2
    if not _are_cpu_floats(images, filters, bias) or is_transposed or groups != 1 or sides > 2:
        return None
    if len(images.get_size()) != sides + 2:
        return None
    if sides == 1:
        images, filters = (lowering.unsqueeze(each, 2) for each in (images, filters))
        stride, padding, dilation = [1, *stride], [0, *padding], [1, *dilation]
    # One number stands for both sides.
    stride, padding, dilation = (
        list(each) * (2 // len(each)) for each in (stride, padding, dilation)
    )
    count, channels, *size = images.get_size()
    out_channels, _, *window = filters.get_size()
    out_size = internals.sizes_of(internals.current_node().meta["val"])[2:]

    def arguments(images: Any, filters: Any, bias: Any = None) -> list[Any]:
        return [
            [images, count, size, channels],
            [filters, out_channels, window, stride, padding, dilation],
            bias,
        ]

    inputs = [lowering.permute(images, [0, 2, 3, 1]), filters, bias]
    shape = [count, *out_size, out_channels]
    result = _call("convolution", shape, [_contiguous(each) for each in inputs], arguments)
    return lowering.permute(result, [0, sides + 1, *range(1, sides + 1)])


def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    batch, heads, queries, features = query.get_size()
    keys = key.get_size()[2]
    if scale is None and sympy.sympify(features).is_number:
        scale = 1 / math.sqrt(features)
    wanted = [batch, heads, keys, features]
    if (
        not _are_cpu_floats(query, key, value, attn_mask)
        or dropout_p != 0
        or not isinstance(scale, (int, float))
        or not all(map(known_equal, [*key.get_size(), *value.get_size()], 2 * wanted))
        or (attn_mask is not None and not known_equal(attn_mask.get_size()[-1], keys))
        # The second result is for the backward pass.
        or any(user.args[1] != 0 for user in internals.current_node().users)
    ):
        return None

    def heads_of(tensor: Any) -> list[Any]:
        pairs = zip(tensor.get_size()[:-1], tensor.get_stride()[:-1], strict=True)
        strides = [0 if known_equal(size, 1) else stride for size, stride in pairs]
        return [tensor, *[0] * (3 - len(strides)), *strides]

    def arguments(*tensors: Any) -> list[Any]:
        shape = [batch, heads, queries, keys, features, float(scale), bool(is_causal)]
        return [shape, *map(heads_of, tensors), []][:5]

    inputs = [_with_contiguous_rows(t) for t in (query, key, value, attn_mask) if t is not None]
    result = _call("attention", [batch, queries, heads, features], inputs, arguments)
    return lowering.permute(result, [0, 2, 1, 3]), None


def _unsqueeze(tensor: Any, dimension: int) -> None:
    """Computes a vector, such as a batch norm's scales, once and not for each pixel."""
    if isinstance(tensor, ir.TensorBox) and len(tensor.get_size()) == 1 and _are_cpu_floats(tensor):
        tensor.realize()


LOWERINGS: dict[Any, Callable[..., Any]] = {
    aten.addmm.default: _addmm,
    aten.mm.default: _mm,
    aten.convolution.default: _convolution,
    aten.unsqueeze.default: _unsqueeze,
    internals.CPU_ATTENTION: _attention,
}
