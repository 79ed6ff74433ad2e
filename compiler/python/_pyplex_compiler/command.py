"""What tools/commands/optimize.cpp calls. Torch's compiler is imported only when it is needed."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import os
import random
import signal
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from _pyplex import torch_compat
from _pyplex.archives import OPTIMIZED_FOLDER, OPTIMIZED_MANIFEST
from _pyplex.regions import manifest
from _pyplex.regions.libraries import SUPPORT_LIBRARY, this_platform
from _pyplex.regions.region import Cause, Region

from . import measuring
from .errors import Failure, Refusal
from .recording import Example, call_with, copy_example, find_modules, record
from .report import make_report
from .toolchain import Toolchain, find_compiler

_MIN_TORCH = (2, 14)
_NOT_WRITTEN = "the optimised model was not written, because"


def remove_regions(model: Any) -> list[tuple[Any, Region]]:
    """Makes an optimised model eager again. Returns each module with the region that it had."""
    modules = (usage.module for usage in find_modules(model))
    slot = torch_compat.COMPILED_CALL
    return [(m, vars(m).pop(slot)) for m in modules if isinstance(vars(m).get(slot), Region)]


class Optimizer:
    """`method` is empty to call the model itself. Its functions raise Failure."""

    def __init__(self, model: Any, method: str, examples: list[Example], device: str) -> None:
        self._model = model
        self._function = getattr(model, method) if method else model
        self._examples = [copy_example(each, device) for each in examples]
        self._files: dict[str, bytes] = {}
        self._regions: list[dict[str, Any]] = []
        self._report: dict[str, Any] = {}
        remove_regions(model)

    @torch.no_grad()
    def try_example(self, index: int) -> None:
        """Raises whatever the model does."""
        call_with(self._function, self._examples[index])

    @torch.no_grad()
    def compile(self, sources: Mapping[str, str]) -> str:
        """Returns the report."""
        if tuple(map(int, torch.__version__.split(".")[:2])) < _MIN_TORCH:
            wanted = ".".join(map(str, _MIN_TORCH))
            raise Failure(f"optimising needs torch {wanted} or later, not {torch.__version__}")
        usages = find_modules(self._model)
        if all(isinstance(usage.module, torch_compat.ScriptModule) for usage in usages):
            raise Failure(
                "nothing can be compiled, because torch.export cannot read TorchScript. "
                "Optimise a torch.package or a .pt2 export of the model"
                if usages
                else "nothing can be compiled, because the model has no torch.nn.Module"
            )
        find_compiler()
        started, terminal = time.monotonic(), sys.stderr

        def say(message: str) -> None:
            print(f"[{time.monotonic() - started:3.0f} s] {message}", file=terminal, flush=True)

        say("running the examples")
        whole = record(self._function, usages, self._examples)
        with _workspace() as folder:
            from .search import compile_regions
            from .variants import Workshop

            workshop = Workshop(Toolchain(folder, sources), say)
            self._regions, rows = compile_regions(whole, usages, workshop)
        if not self._regions:
            table = "\n".join(make_report(rows, None, {})["text"])
            raise Failure(
                f"nothing can be compiled\n{table}" if rows else "the examples call no module"
            )
        names = {variant["library"] for entry in self._regions for variant in entry["variants"]}
        self._files = {name: workshop.files[name] for name in [SUPPORT_LIBRARY, *sorted(names)]}

        say("timing the whole model")
        manifest.install(self._model, self._regions, workshop.libraries(), lambda message: None)
        self._report = make_report(rows, self._gain(), this_platform())
        return "".join(f"{line}\n" for line in self._report["text"])

    def _gain(self) -> float:
        regions = remove_regions(self._model)

        def run(is_compiled: bool, *examples: Example) -> None:
            for module, region in regions:
                vars(module)[torch_compat.COMPILED_CALL] = region if is_compiled else None
            for args, kwargs in examples:
                self._function(*args, **kwargs)

        eager, compiled = measuring.seconds_per_call(
            functools.partial(run, False),
            functools.partial(run, True),
            make_arguments=lambda: list(map(copy_example, self._examples)),
        )
        return eager / compiled

    def write(self, fd: int, pickle: str, names: list[str], read: Callable[[str], bytes]) -> None:
        """Writes the original file's records, which `read` gives, and then ours."""
        contents = {
            "format": manifest.FORMAT_VERSION,
            "model": manifest.model_key(pickle),
            "platform": this_platform(),
            "regions": self._regions,
        }
        ours = {OPTIMIZED_FOLDER + name: data for name, data in self._files.items()}
        ours[OPTIMIZED_MANIFEST] = json.dumps(contents).encode()
        ours[OPTIMIZED_FOLDER + "report.json"] = json.dumps(self._report).encode()
        with open(fd, "wb", closefd=False) as file, zipfile.ZipFile(file, "w") as archive:
            for name in names:
                if not name.startswith(OPTIMIZED_FOLDER):
                    archive.writestr(zipfile.ZipInfo(f"model/{name}"), read(name))
            for name, data in ours.items():
                archive.writestr(zipfile.ZipInfo(f"model/{name}"), data, zipfile.ZIP_DEFLATED)


@contextlib.contextmanager
def _workspace() -> Iterator[Path]:
    """A folder for all that Inductor writes, which goes on Ctrl-C and on SIGTERM too."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(each) != signal.SIG_IGN:
            signal.signal(each, signal.default_int_handler)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(prefix="pyplex-") as folder, open(os.devnull, "w") as nowhere:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        # Torch is loud about each module that it cannot export, and the report says that in brief.
        logging.disable()
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            yield Path(folder)


@torch.no_grad()
def check(optimized: Any, original: Any, method: str, examples: list[Example], device: str) -> None:
    """Tries the written file in an interpreter that has never compiled anything."""
    remove_regions(original)

    def run(model: Any, example: Example) -> Any:
        random.seed(0)
        torch.manual_seed(0)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(0)
        return call_with(getattr(model, method) if method else model, copy_example(example, device))

    for example in examples:
        actual, expected = [], []  # type: ignore[var-annotated]
        _collect_tensors(run(optimized, example), actual)
        _collect_tensors(run(original, example), expected)
        try:
            if [each.shape for each in actual] != [each.shape for each in expected]:
                raise Refusal("its compiled result differs from eager's")
            list(map(measuring.tensor_error, actual, expected))
        except Refusal as refusal:
            raise Failure(f"{_NOT_WRITTEN} {refusal}") from None
    for _, region in remove_regions(optimized):
        if region.last_miss and region.last_miss.cause in (Cause.STATE, Cause.LIBRARY):
            raise Failure(f"{_NOT_WRITTEN} a region did not run: {region.last_miss}")


def _collect_tensors(value: Any, tensors: list[Any]) -> None:
    """Text and numbers are left out: a clock or a counter may be among them."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
    elif isinstance(value, (list, tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            _collect_tensors(item, tensors)
