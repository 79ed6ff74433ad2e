"""Keeps torch's process-wide settings, such as the default dtype, for each model.

A model's settings are those that its own code has changed, laid over the interpreter's. They are
swapped only when a call is for another model than the last one: interpreter/model_settings.cpp
notices that, or with several sessions runtime/scheduler/model_gate.cpp. Code that runs for no model
sees whichever are in force, and what it changes holds for every model.

Importing this module does not import torch.
"""

from __future__ import annotations

import importlib
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Accessors = tuple[Callable[[], Any], Callable[[Any], object]]
    Settings = dict[str, Any]

NO_MODEL = 0

# Below torch.backends. Setting one may change those after it, and never those before.
_BACKEND_ATTRIBUTES = (
    *("mkldnn.enabled", "mkldnn.deterministic", "quantized.engine"),
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    *("fp32_precision", "mkldnn.fp32_precision", "cudnn.fp32_precision"),
    *(f"mkldnn.{operator}.fp32_precision" for operator in ("matmul", "conv", "rnn")),
    *(f"{operator}.fp32_precision" for operator in ("cuda.matmul", "cudnn.conv", "cudnn.rnn")),
)

_accessors: dict[str, Accessors] = {}
_shared: Settings = {}
_own: dict[int, Settings] = {}
# What was in force at the last switch, and who has been running since.
_last_seen: Settings = {}
_owner = NO_MODEL
# Those that have run beside the owner since then.
_joined: set[int] = set()


def start() -> None:
    """Call it as soon as torch has been imported."""
    global _last_seen
    _accessors.update(_find_accessors(sys.modules["torch"]))
    _last_seen = read()
    _shared.update(_last_seen)


def read() -> Settings:
    settings = {}
    for name, (get, _) in _accessors.items():
        try:
            settings[name] = get()
        except RuntimeError:  # torch refuses to read an old name once its new one has been set
            settings[name] = None
    return settings


def switch(model: int) -> int:
    """Put a model's settings into force, and return whose they were."""
    global _last_seen, _owner
    now = _look()
    previous, _owner = _owner, model
    _joined.clear()
    if model != NO_MODEL:
        for name, wanted in (_shared | _own[model] if model in _own else _shared).items():
            if wanted != now[name] and wanted is not None:
                _accessors[name][1](wanted)
                now = read()
    _last_seen = now
    return previous


def join(model: int) -> bool:
    """Whether a model may run beside those that are running: none has settings of its own."""
    _look()
    if any(each in _own for each in (model, _owner, *_joined)):
        return False
    _joined.add(model)
    return True


def _look() -> Settings:
    """Gives what has changed to whoever has been running, and returns what is in force."""
    global _last_seen
    now = read()
    changes = {} if now == _last_seen else {n: now[n] for n in now if now[n] != _last_seen[n]}
    _last_seen = now
    if changes and _joined - {_owner}:
        # Nothing tells whose it is. From now on each runs apart, and the next switch undoes it.
        for each in (_owner, *_joined):
            _own.setdefault(each, {})
        importlib.import_module("logging").getLogger("pyplex").warning(
            "a call changed %s while other models' sessions were running, and they saw it. "
            "Change it as the model loads, or give the model interpreters of its own",
            ", ".join(changes),
        )
    elif changes:
        _record(_owner, changes)
    return now


def _record(owner: int, changes: Settings) -> None:
    if owner != NO_MODEL:
        _own.setdefault(owner, {}).update(changes)
        return
    _shared.update(changes)
    for settings in _own.values():
        for name in changes:
            settings.pop(name, None)


def _find_accessors(torch: Any) -> dict[str, Accessors]:
    """Leaves out the settings that this version of torch lacks."""
    found: dict[str, Accessors] = {}

    def add_functions(owner: Any, getter: str, setter: str) -> None:
        if hasattr(owner, getter):
            found[setter] = getattr(owner, getter), getattr(owner, setter)

    def add_attribute(owner: Any, path: str) -> None:
        *parents, name = path.split(".")
        for parent in parents:
            owner = getattr(owner, parent, None)
        if hasattr(owner, name):
            found[path] = lambda: getattr(owner, name), lambda value: setattr(owner, name, value)

    backends = getattr(torch, "backends", None)
    for name in ("default_dtype", "float32_matmul_precision", "deterministic_debug_mode"):
        add_functions(torch, f"get_{name}", f"set_{name}")
    for kind in ("flash", "mem_efficient", "math", "cudnn"):
        add_functions(getattr(backends, "cuda", None), f"{kind}_sdp_enabled", f"enable_{kind}_sdp")
    add_functions(getattr(backends, "mha", None), "get_fastpath_enabled", "set_fastpath_enabled")
    for path in _BACKEND_ATTRIBUTES:
        add_attribute(backends, path)
    return found
