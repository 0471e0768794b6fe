"""Makes sure that workers import the same code as their client has."""

import importlib
import json
import os
import sys
import time
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# The environment variable in which a worker gets its client's `sys.path`.
SYS_PATH = "DUNLIN_SYS_PATH"
# The hash seed of workers that are not given one. It is the same each time that a program runs, so
# the program can use the workers that are still warm from the time before.
HASH_SEED = "0"
# Roughly when this process began. It is set back a little, as the times on files can lag by a tick.
PROCESS_START = time.time() - 0.01
# A worker that has been ready for less than this many seconds has only just imported its modules.
FRESH_SECONDS = 1


class Revision:
    """In a client: a random name for the code that this process has imported.

    The name changes when the process reloads a module, or imports one that has been edited. This
    object is in `sys.meta_path` only in order to see those imports, and never finds a module.
    """

    def __init__(self) -> None:
        self._name = os.urandom(8)
        self._new_imports: set[str] = set()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        is_reload = target is not None
        if is_reload:
            self._name = os.urandom(8)
        self._new_imports.add(name)

    def current(self) -> bytes:
        if self._new_imports:
            imported, self._new_imports = self._new_imports, set()
            if any(_is_edited(sys.modules.get(name)) for name in list(imported)):
                self._name = os.urandom(8)
        return self._name


def absolute_sys_path() -> list[str]:
    """In a client: its `sys.path`, in a form that means the same in any folder."""
    # An entry that does not exist is left as it is, since an import hook may be looking for it.
    return [
        os.path.abspath(path) if os.path.exists(path or ".") else path
        for path in sys.path
        if isinstance(path, str)
    ]


def startup_path(paths: list[str]) -> str:
    """In a client whose path is `paths`: the PYTHONPATH that its workers start with.

    PYTHONPATH goes before the standard library, so it gets only the entries that do so in the
    client, and the folder of this package if that is needed. Once a worker has started, it takes on
    the client's whole path, in order, with `adopt_clients_path`.
    """
    standard_library = os.path.dirname(os.__file__)
    if standard_library in paths:
        paths = paths[: paths.index(standard_library)]
    prefixes = (sys.prefix + os.sep, sys.base_prefix + os.sep)
    entries = [path for path in paths if not path.startswith(prefixes)]
    package_parent = os.path.dirname(os.path.dirname(__file__))
    is_installed = package_parent.startswith(prefixes) and package_parent.endswith("-packages")
    if not (is_installed or package_parent in entries):
        entries.append(package_parent)
    return os.pathsep.join(entries)


def worker_variables(paths: list[str]) -> dict[str, str]:
    """In a client whose path is `paths`: the variables that make a worker's Python behave alike."""
    seed = os.environ.get("PYTHONHASHSEED", "")
    variables = {
        SYS_PATH: json.dumps(paths),
        # This stops Python from putting the worker's current folder first in its path.
        "PYTHONSAFEPATH": "1",
        "PYTHONHASHSEED": seed if seed.isdecimal() else HASH_SEED,
    }
    if sys.flags.optimize:
        variables["PYTHONOPTIMIZE"] = str(sys.flags.optimize)
    if sys.flags.utf8_mode:
        variables["PYTHONUTF8"] = "1"
    return variables


def adopt_clients_path() -> None:
    """In a worker: replaces `sys.path` with the client's, if the client passed that on.

    An entry of PYTHONPATH that the client lacks came from the `env` option, and goes first.
    """
    if encoded := os.environ.pop(SYS_PATH, None):
        os.environ.pop("PYTHONSAFEPATH", None)
        of_client = json.loads(encoded)
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        at_startup = [os.path.abspath(entry) for entry in entries if entry]
        sys.path[:] = [path for path in at_startup if path not in of_client] + of_client


class ImportedModules:
    """In a worker: checks whether the modules that it has imported are still the ones on disk."""

    def __init__(self) -> None:
        self._ready_at = time.monotonic()
        self._real_paths = {path: os.path.realpath(path) for path in sys.path}
        self._accepted_revisions: set[bytes] = set()

    def are_current_for(self, revision: bytes) -> bool:
        """Whether this worker may serve a client that has this `Revision`.

        A client with a new revision has just imported its modules, and expects the worker's to be
        as they are on disk now. So the check is made once for each revision.
        """
        if revision in self._accepted_revisions:
            return True
        importlib.invalidate_caches()
        age = time.monotonic() - self._ready_at
        is_fresh = not self._accepted_revisions and age < FRESH_SECONDS
        if not is_fresh and self._are_outdated():
            return False
        self._accepted_revisions.add(revision)
        return True

    def _are_outdated(self) -> bool:
        # A link on the path may have been pointed at another folder.
        if any(os.path.realpath(path) != real for path, real in self._real_paths.items()):
            return True
        modules = sys.modules.copy()
        if any(map(_is_edited, modules.values())):
            return True
        return any(_is_shadowed(name, module) for name, module in modules.items())


def _peek(module: object, name: str) -> object:
    """Reads an attribute of a module, without making a lazy module load itself."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__").get(name) if is_module else None


def _is_edited(module: object) -> bool:
    """Whether the module's file has been changed or removed since this process began."""
    if not isinstance(file := _peek(module, "__file__"), str):
        return False
    try:
        return os.stat(file).st_ctime > PROCESS_START
    except OSError as error:
        return isinstance(error, FileNotFoundError) and os.path.isabs(file)


def _is_shadowed(name: str, module: object) -> bool:
    """Whether importing `name` now would find another file, made since this process began."""
    spec = _peek(module, "__spec__")
    if "." in name or not (isinstance(spec, ModuleSpec) and spec.has_location):
        return False
    found = PathFinder.find_spec(name)
    if found is None or found.origin in (None, spec.origin):
        return False
    file = str(found.origin)
    return os.path.isfile(file) and os.stat(file).st_ctime > PROCESS_START
