"""Imports modules that exist only in memory: our own, and those that the host registers."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_sources: dict[str, str] = {}
_functions: dict[str, dict[str, object]] = {}
_parents: set[str] = set()


class _Importer:
    """First on sys.meta_path, so that a registered module hides an installed one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return _spec(name) if name in _sources or name in _functions else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        vars(module).update(_functions.get(name, {}))
        code = compile(self.get_source(name), _file_name(name), "exec", dont_inherit=True)
        exec(code, vars(module))

    def get_source(self, name: str) -> str:
        """Tracebacks, inspect and torch.jit.script read the source through this."""
        return _sources.get(name, "")


class _ParentFinder:
    """Last on sys.meta_path. It supplies an empty package `a` for a registered `a.b`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return _spec(name) if name in _parents else None


_importer = _Importer()


def _file_name(name: str) -> str:
    return f"<pyplex>/{name.replace('.', '/')}.py"


def _spec(name: str) -> ModuleSpec:
    spec = ModuleSpec(
        name,
        _importer,  # type: ignore[arg-type]
        origin=_file_name(name),
        is_package=name in _parents,
    )
    spec.has_location = True
    return spec


def _add_parents(name: str) -> None:
    while name := name.rpartition(".")[0]:
        _parents.add(name)
        if name in sys.modules:
            vars(sys.modules[name]).setdefault("__path__", [])


def register_source(name: str, source: str) -> None:
    """Make later imports of `name` run `source`."""
    # Editors on Windows put a byte order mark first, which Python skips in a file.
    _sources[name] = source.removeprefix("\ufeff")
    _add_parents(name)
    replaced = sys.modules.pop(name, None)
    parent, _, child = name.rpartition(".")
    if replaced is not None and getattr(sys.modules.get(parent), child, None) is replaced:
        delattr(sys.modules[parent], child)
    if "linecache" in sys.modules:
        sys.modules["linecache"].cache.pop(_file_name(name), None)


def register_function(module: str, name: str, function: object) -> None:
    _functions.setdefault(module, {})[name] = function
    _add_parents(module)
    if module in sys.modules:
        setattr(sys.modules[module], name, function)


def install(files: dict[str, str]) -> None:
    """Start serving our own modules, which are given by their paths."""
    for path, source in files.items():
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        _sources[name] = source
        _add_parents(name)
    sys.meta_path.insert(0, _importer)
    sys.meta_path.append(_ParentFinder())
