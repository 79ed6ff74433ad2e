"""The types and shapes that a program from torch.export has recorded of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from . import torch_compat

# Its name, a DType's name, and its shape, where -1 is a size that varies.
Array = tuple[str, str, list[int]]


def example_arguments(module: Any, names: list[str]) -> dict[str, Any]:
    """For each parameter in `names`, its example, with fake tensors. Empty for any other module."""
    spec = getattr(module, torch_compat.INPUT_SPEC, None)
    if spec is None or spec.num_children != 2 or not hasattr(module, "graph"):
        return {}
    leaves = [node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder"]
    if len(leaves) != spec.num_leaves:
        return {}
    positional, keywords = spec.unflatten(leaves)
    return dict(zip(names, positional, strict=False)) | keywords


def annotation_of(example: Any) -> str:
    """What the parameter that had this example would be annotated with, or nothing."""
    if _is_tensor(example):
        return "Tensor"
    if type(example) is list and example and all(map(_is_tensor, example)):
        return "list[Tensor]"
    if type(example) is dict and example and all(map(_is_tensor, example.values())):
        return "dict[str,Tensor]"
    return type(example).__name__ if type(example) in (bool, int, float, str) else ""


def inputs(examples: dict[str, Any]) -> list[Array]:
    return [
        array
        for name, example in examples.items()
        if "Tensor" in annotation_of(example)
        for array in _arrays(example, name)
    ]


def outputs(module: Any) -> list[Array]:
    """Named as namedOutputs will name them. Empty unless all are tensors."""
    spec = getattr(module, torch_compat.OUTPUT_SPEC, None)
    if spec is None or not hasattr(module, "graph"):
        return []
    (results,) = (node.args[0] for node in module.graph.nodes if node.op == "output")
    leaves = [node.meta.get("val") if hasattr(node, "meta") else node for node in results]
    is_known = all(
        _is_tensor(leaf) or node is None for leaf, node in zip(leaves, results, strict=True)
    )
    if len(leaves) != spec.num_leaves or not is_known:
        return []
    try:
        return list(_arrays(spec.unflatten(leaves), ""))
    except Exception:  # a model's own container may refuse fake tensors in any way
        return []


def _is_tensor(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def _arrays(value: Any, path: str) -> Iterator[Array]:
    prefix = f"{path}." if path else ""
    if _is_tensor(value):
        shape = [size if type(size) is int else -1 for size in value.shape]
        yield path or "output_0", str(value.dtype).removeprefix("torch."), shape
    elif isinstance(value, dict) or hasattr(value, "_asdict"):
        for key, item in (value if isinstance(value, dict) else value._asdict()).items():
            yield from _arrays(item, f"{prefix}{key}")
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        raise TypeError("a list of dicts is named as a table")
    elif value is not None:
        for index, item in enumerate(value):
            yield from _arrays(item, f"{prefix or 'output_'}{index}")
