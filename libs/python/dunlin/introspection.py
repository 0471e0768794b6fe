"""Works out how a function will be pickled, and what can change it, without pickling it."""

import functools
import opcode
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

# Values of these types never change, and plain pickle can handle them.
ATOMS = frozenset({bool, bytes, float, int, str, type(None)})
# The type of a function that is wrapped in `functools.cache` or `functools.lru_cache`.
CACHED_FUNCTION: Any = type(functools.cache(abs))

# The instructions that rebind a global or a variable of a closure.
REBINDING_OPCODES = {
    opcode.opmap.get(name)
    for name in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF")
}
# Code that uses one of these names can rebind a global without any such instruction.
REFLECTIVE_NAMES = {"globals", "exec", "eval", "f_globals", "__globals__"}


class Frozen(functools.partial[Any]):
    """A function that is pickled once, and that each worker keeps one copy of."""


def is_importable(obj: Any) -> bool:
    """Whether `obj` is a function or a class that a worker can import by its name."""
    has_name = type(obj) in (FunctionType, BuiltinFunctionType, CACHED_FUNCTION)
    return (has_name or isinstance(obj, type)) and _module_that_exports(obj) is not None


def fingerprint(function: Any) -> list[object] | None:
    """Lists the objects that decide what a function's pickle will be.

    As long as the list has the very same objects, the function need not be pickled again. Returns
    None if the pickle could change even so, as it can if the function refers to a list.
    """
    if type(function) is Frozen:
        return [function]
    if type(function) is BuiltinFunctionType:
        return [function] if type(function.__self__) is ModuleType else None
    if type(function) is not FunctionType or function.__dict__ or function.__kwdefaults__:
        return None
    # Modules that the user has registered with cloudpickle travel with all their variables.
    if (cloud := sys.modules.get("cloudpickle.cloudpickle")) and cloud._PICKLE_BY_VALUE_MODULES:
        return None
    if (module := _module_that_exports(function)) is not None:
        return [function, module]
    try:
        values = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        # A variable of the closure has not been assigned yet.
        return None
    values += function.__defaults__ or ()
    values += map(function.__globals__.get, _names_in(function.__code__))
    for value in values:
        if type(value) not in ATOMS and not (
            type(value) is ModuleType and sys.modules.get(value.__name__) is value
        ):
            return None
    return [function, function.__code__, *values]


def is_constant(function: object) -> bool:
    """Whether no call can make a function differ from a newly unpickled copy of it.

    That holds if it is imported by name, or if it refers only to constants and cannot rebind them.
    """
    if is_importable(function) or type(function) is Frozen:
        return True
    if type(function) is not FunctionType or fingerprint(function) is None:
        return False
    code = function.__code__
    return REFLECTIVE_NAMES.isdisjoint(_names_in(code)) and not _rebinds_variables(code)


def _module_that_exports(obj: Any) -> ModuleType | None:
    """The module in which the name of `obj` leads to `obj`. The main script does not count."""
    if obj.__module__ == "__main__":
        return None
    module = sys.modules.get(obj.__module__)
    found: object = module
    for name in getattr(obj, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return module if found is obj else None


def _names_in(code: CodeType) -> tuple[str, ...]:
    """The names of the globals and attributes that this code, or any code nested in it, uses."""
    names = code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names += _names_in(constant)
    return names


def _rebinds_variables(code: CodeType) -> bool:
    opcodes = code.co_code[::2]
    nested = (constant for constant in code.co_consts if type(constant) is CodeType)
    return not REBINDING_OPCODES.isdisjoint(opcodes) or any(map(_rebinds_variables, nested))
