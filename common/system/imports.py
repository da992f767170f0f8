"""Importing the user's code, named as `package.module:Name` or `path/to/file.py:Name`."""

import ast
import importlib
import importlib.machinery
import importlib.util
import sys
import zlib
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from greenroom.common.errors import UsageError
from greenroom.common.system import modules

if TYPE_CHECKING:
    from greenroom.common.system.isolation import UserCode


class _Import(NamedTuple):
    module: ModuleType
    top: Path | None
    effects: "UserCode"
    loaded: set[ModuleType]
    """The user's modules that it brought in."""


_imports: dict[str, _Import] = {}


def absolute(reference: str) -> str:
    """The same reference, made independent of the working directory."""
    source, _, name = reference.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if source.endswith(".py") else reference


def unplaced(reference: str) -> str:
    """The reference without its folder, so that it still matches after the file is moved."""
    return reference.strip().rpartition("/")[2] if ".py:" in reference else reference.strip()


def reference_to(value: Any) -> str | None:
    """The name by which another process can import a class or function, if it has one."""
    module_name = getattr(value, "__module__", None)
    versions = [sys.modules.get(module_name or ""), *(x for x in modules.replaced if x.__name__ == module_name)]
    for module in versions:
        for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
            found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
            if module is None or module_name == "__main__" or module.__spec__ is None or found is not value:
                continue
            file = getattr(module, "__file__", None) or ""
            top = module.__name__.partition(".")[0]
            is_installed = top in sys.stdlib_module_names or not file.endswith(".py")
            by_name = is_installed or (module.__package__ and top.isidentifier())
            return f"{module.__name__ if by_name else file}:{name}"
    return None


def import_source(source: str) -> ModuleType:
    """A module by name, or a file, which may then import its siblings. The import runs as `UserCode`."""
    from greenroom.common.system.isolation import UserCode

    path = Path(source).expanduser().resolve() if source.endswith(".py") else None
    if path is not None and not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path, which must exist wherever an actor runs.")
    key = str(path or source)
    known = _imports.get(key)
    top = known.top if known and not modules.edited else None
    top = top or (_top_of_package(path) if path else _top_of_loaded(source))
    if path and top:
        modules.prefer(top.parent)
    if top and modules.edited:
        modules.drop_if_edited(top.parent, known.loaded if known else set())
    if known is None or sys.modules.get(known.module.__name__) is not known.module:
        importlib.invalidate_caches()
        before = modules.user_modules()
        with UserCode() as effects:
            module = _import_file(path, top) if path and top else _import_module(source)
        loaded = {x: file for x, file in modules.user_modules().items() if x not in before}
        modules.note_imported(loaded)
        known = _imports[key] = _Import(module, top, effects, set(loaded))
    known.effects.replay()
    return known.module


def import_object(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source:
        raise UsageError(f"{reference!r} should look like package.module:Name or path/to/file.py:Name.")
    module = import_source(source)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        owners = {key: str(getattr(value, "__module__", "")) for key, value in vars(module).items()}
        defined = [key for key, owner in owners.items() if f"{owner}.".startswith(f"{module.__name__}.")]
        raise UsageError(f"{source} has no {name!r}. It defines: {', '.join(defined) or 'nothing'}.") from None


def _import_module(source: str) -> ModuleType:
    if not all(part.isidentifier() for part in source.split(".")):
        raise UsageError(f"{source!r} is neither a module's name nor a .py file.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{source}.".startswith(f"{error.name}."):
            raise  # the module exists, and one of its own imports failed
        raise UsageError(f"There is no module {source!r}. Install it, or name a file: path/to/file.py:Name.") from None


def _top_of_loaded(source: str) -> Path | None:
    """The file or the top package's folder of a module that is loaded already."""
    file = getattr(sys.modules.get(source), "__file__", None)
    if file is None:
        return None
    path = Path(file).resolve()
    return [path, *path.parents][source.count(".") + (path.name == "__init__.py")]


def _top_of_package(path: Path) -> Path:
    """The folder of the top package that a file's imports need it to be part of, or else the file itself."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # which the import reports
        return path
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = [node.module or "" for node in froms if not node.level]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = next(depth for depth, x in enumerate([*path.parents, path]) if not (x / "__init__.py").is_file())
    levels = max((node.level for node in froms), default=0)
    name = path.parents[packages - 1].name if packages else None
    imports_own_package = name in {x.partition(".")[0] for x in names} and not path.with_name(f"{name}.py").exists()
    if not levels and not imports_own_package:
        return path
    return path.parents[min(max(packages, levels), len(path.parents) - 1) - 1]


def _import_file(path: Path, top: Path) -> ModuleType:
    """`top` takes its own name, so that siblings can import it, unless a library has that name."""
    stem = top.name.removesuffix(".py")
    is_taken = stem in sys.stdlib_module_names or "." in stem or (stem in sys.modules and not _is_at(stem, top))
    name = f"{stem.replace('.', '_')}@{zlib.crc32(bytes(top)):x}" if is_taken else stem
    if name not in sys.modules:
        file = top / "__init__.py" if top.is_dir() else top
        spec = importlib.util.spec_from_file_location(name, file) if file.is_file() else None
        if spec is None:  # a package without an __init__.py
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(top)]
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            if spec.loader is not None:
                spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    if path == top:
        return sys.modules[name]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    inner = path.relative_to(top).with_suffix("").parts
    return importlib.import_module(".".join([name, *inner]).removesuffix(".__init__"))


def _is_at(name: str, top: Path) -> bool:
    module = sys.modules[name]
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    return any(Path(place).resolve() == top for place in places)
