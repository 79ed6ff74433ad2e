"""Changes the devices and types that torch.export wrote into a graph, for a placement.

Torch's move_to_device_pass does that for devices, but it also gives each replica a copy of the
weights on the device.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch

from . import torch_compat
from .loading import loading_from


def constants_of(exported: Any) -> Iterator[torch.Tensor]:
    """The tensors that its graphs read. Some are neither parameters nor buffers."""
    for module in _graph_modules(exported):
        for node in module.graph.nodes:
            if node.op == "get_attr":
                value = module
                for name in node.target.split("."):
                    value = getattr(value, name)
                if isinstance(value, torch.Tensor):
                    yield value


def retarget(
    exported: Any, device: torch.device, dtype: torch.dtype | None, saved: Collection[torch.dtype]
) -> None:
    """Replaces every device with `device`, and each of the weights' `saved` types with `dtype`."""
    types = dict.fromkeys(saved, dtype) if dtype else {}
    # An attention mask is filled with its type's lowest number, which would overflow a smaller one.
    extremes = {
        sign * torch.finfo(old).max: sign * torch.finfo(new).max
        for old, new in types.items()
        for sign in (-1, 1)
    }

    def replace(value: Any) -> Any:
        if isinstance(value, torch.device):
            return device
        if isinstance(value, torch.dtype):
            return types.get(value, value)
        return extremes.get(value, value) if isinstance(value, float) else value

    for module in _graph_modules(exported):
        before = [(node.args, node.kwargs) for node in module.graph.nodes]
        after = [torch.fx.node.map_aggregate(arguments, replace) for arguments in before]
        if before == after:
            continue
        for node, arguments in zip(list(module.graph.nodes), after, strict=True):
            node.args, node.kwargs = arguments
            # It insists on the example's type, even for a tensor that no placement converts.
            if str(node.target) == torch_compat.METADATA_ASSERTION:
                module.graph.erase_node(node)
        with loading_from(exported):
            module.recompile()


def _graph_modules(exported: Any) -> list[Any]:
    """Its own, and those of its branches and loops."""
    return [module for module in exported.modules() if isinstance(module, torch.fx.GraphModule)]
