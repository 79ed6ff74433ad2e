"""The records of a model file, which the host has unpacked into a sealed memory file.

This module does not import torch.
"""

from __future__ import annotations

import contextlib
import gc
import io
import os
import sys
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import _pyplex_native

from .errors import PackageError

# Loading passes through state that is global in torch (FX's tracer, the list of sparse tensors to
# validate) and through importers that have no lock, so each interpreter loads one thing at a time.
load_lock = threading.RLock()

# What `pyplex optimize` adds to a file.
OPTIMIZED_FOLDER = ".pyplex/"
OPTIMIZED_MANIFEST = OPTIMIZED_FOLDER + "manifest.json"
# kTritonRecord in runtime/archive/layout.h.
TRITON_RECORD = ".pyplex-triton"


class Extent(NamedTuple):
    """Where some bytes lie in a memory file."""

    offset: int
    size: int

    def of(self, view: memoryview) -> memoryview:
        return view[self.offset : self.offset + self.size]


class Index(NamedTuple):
    """What an archive holds, in a form that means the same in every interpreter."""

    key: int | bytes  # unique in the process
    name: str
    extents: dict[str, Extent]


class MissingRecordError(RuntimeError):
    """A RuntimeError, because that is what packaged code gets from torch's own reader."""


class MissingModuleError(ModuleNotFoundError):
    """Its message names the file that needs the module. Packaged code may catch it."""

    @classmethod
    def not_installed(cls, file: str, error: ModuleNotFoundError) -> MissingModuleError:
        module = f"the module '{error.name}'" if error.name else f"a module ({error})"
        message = f"{file} needs {module}, which is not installed for {sys.executable}"
        return cls(message, name=error.name)


def when_dropped(holder: object, action: Callable[..., object], *args: object) -> None:
    """Calls `action` once `holder` is gone, but not at exit. `args` live until then."""
    finalizer: Any = weakref.finalize(holder, action, *args)
    finalizer.atexit = False


def keep_alive(holder: object, owner: object) -> None:
    """Makes `owner` live as long as `holder`, if that can be referred to weakly."""
    with contextlib.suppress(TypeError):
        when_dropped(holder, id, owner)


class Archive:
    """Named records in a sealed file, whose descriptor stays open while `owner` is alive.

    The descriptor is -1 if there are no bytes to hold.
    """

    def __init__(self, index: Index, fd: int, owner: object) -> None:
        self.index = index
        self.name = index.name
        self.extents = index.extents
        self.fd = fd
        self._owner = owner
        # Sends a warning to the host, once for all its interpreters.
        self.warn: Callable[[str], object] = id
        # Where the files lie, for a model that opens them itself.
        self.folder = ""
        # Each runs when this interpreter's handle on the archive goes.
        self.on_close: list[Callable[[], object]] = []

    def apply_optimizations(self, model: object, pickle: str = "") -> None:
        """Installs the compiled regions, if the file has any for this model."""
        if OPTIMIZED_MANIFEST in self.extents:
            from .regions import manifest

            manifest.apply(model, self, pickle)

    def map(self) -> memoryview:
        """A new copy-on-write view of the file, which keeps this archive alive."""
        size = os.fstat(self.fd).st_size if self.fd >= 0 else 0
        view = memoryview(_pyplex_native.map_private(self.fd, size) if size else bytearray())
        keep_alive(view, self)
        return view

    def extent(self, record: str) -> Extent:
        if record not in self.extents:
            raise MissingRecordError(f"{self.name} holds no '{record}'")
        return self.extents[record]

    def read(self, record: str) -> bytes:
        parts = []
        offset, left = self.extent(record)
        while left:  # one read gives less than 2 GiB
            parts.append(os.pread(self.fd, left, offset))
            offset += len(parts[-1])
            left -= len(parts[-1])
        return b"".join(parts)

    def read_all(self, records: Iterable[str]) -> dict[str, bytes]:
        """Reads each of `records` that exists."""
        return {record: self.read(record) for record in records if record in self.extents}


class ArchiveHandle:
    """Keeps an archive open in one interpreter, with the `subject` that replicas are loaded from.

    A loaded model keeps its archive alive too. If the archive outlives this handle, that is most
    likely a dropped model in a reference cycle, as every FX graph is. A server allocates so few
    Python objects that a full collection may never come, so dropping the handle runs one.

    The handle must stay out of cycles itself, or __del__ would not run. A frame and its callers can
    end up in a cycle, so the runtime passes `subject` to Python functions, and never the handle.
    """

    def __init__(self, subject: object, archive: Archive, keep: object = None) -> None:
        self.subject = subject
        self._archive = archive
        self._keep = keep

    def __del__(self) -> None:
        while self._archive.on_close and not sys.is_finalizing():
            self._archive.on_close.pop()()
        archive = weakref.ref(self._archive)
        del self.subject, self._archive
        if archive() is not None and not sys.is_finalizing():
            gc.collect()


def decode_archive(
    key: int,
    name: bytes,
    names: bytes,
    extents: bytes,
    fd: int,
    folder: bytes,
    warn: Callable[[str], object],
    owner: object,
) -> Archive:
    """Each of the names ends with a zero byte. Each extent is two native 64-bit numbers."""
    numbers = memoryview(extents).cast("Q").tolist()
    records = names.decode(errors="backslashreplace").split("\0")[:-1]
    table = dict(zip(records, map(Extent, numbers[::2], numbers[1::2]), strict=True))
    archive = Archive(Index(key, name.decode(errors="backslashreplace"), table), fd, owner)
    archive.warn, archive.folder = warn, os.fsdecode(folder)
    return archive


def make_zip(records: Mapping[str, bytes], root: str = "archive/") -> io.BytesIO:
    """A zip file in memory, for the parts of torch that can read nothing else."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for record, data in records.items():
            archive.writestr(zipfile.ZipInfo(root + record), data)
    buffer.seek(0)
    return buffer


@contextlib.contextmanager
def with_file_context(name: str, *faults: type[Exception]) -> Iterator[None]:
    """Turns a missing module or record, or one of `faults`, into a PackageError about `name`."""
    try:
        yield
    except PackageError:
        raise
    except (MissingRecordError, MissingModuleError) as error:
        raise PackageError(str(error)) from error
    except ModuleNotFoundError as error:
        raise PackageError(str(MissingModuleError.not_installed(name, error))) from error
    except faults as error:
        raise PackageError(f"cannot load {name}: {type(error).__name__}: {error}") from error
