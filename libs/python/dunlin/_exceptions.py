"""Pickles an exception whose class has its own `__init__` or `__new__`.

Plain pickle would call the class with the exception's `args`, which are seldom what it expects.

Stored pickles refer to `rebuild` and `restore` by name. Those functions must stay in this module,
and keep their names and their parameters.
"""

from contextlib import suppress
from types import FunctionType, MemberDescriptorType
from typing import Any

CONSTRUCTORS = ("__init__", "__new__")
PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__setstate__")


def reduce(error: BaseException) -> Any:
    """Like `__reduce__`. It returns NotImplemented if plain pickle can handle the exception."""
    cls = type(error)
    if not _overrides(cls, CONSTRUCTORS) or _overrides(cls, PICKLING_HOOKS):
        return NotImplemented
    return rebuild, (cls, error.args), (vars(error), _fields(error)), None, None, restore


def rebuild(cls: type[BaseException], args: tuple[object, ...]) -> BaseException:
    """Makes an instance of `cls` with the constructor of its nearest built-in base class."""
    builtin: Any = next(
        base
        for base in cls.__mro__
        if issubclass(base, BaseException) and not _overrides(base, CONSTRUCTORS)
    )
    error: BaseException = builtin.__new__(cls, *args)
    # The base class may not accept these arguments, since `cls` need not have passed them on to it.
    with suppress(TypeError):
        builtin.__init__(error, *args)
    object.__setattr__(error, "args", args)
    return error


def restore(error: BaseException, state: tuple[dict[str, object], dict[str, object]]) -> None:
    """Gives a rebuilt exception its attributes and its fields."""
    attributes, fields = state
    vars(error).update(attributes)
    for name, value in fields.items():
        # A read-only field has been set from the exception's arguments already.
        with suppress(AttributeError):
            object.__setattr__(error, name, value)


def _fields(error: BaseException) -> dict[str, object]:
    """The attributes that are not in `__dict__`: slots, and built-in fields such as `errno`."""
    fields = {}
    for base in type(error).__mro__:
        for name, descriptor in vars(base).items():
            if type(descriptor) is not MemberDescriptorType:
                continue
            # An AttributeError's `obj` can be any object, and so may not be fit to pickle.
            if base is AttributeError and name == "obj":
                continue
            value = getattr(error, name, descriptor)
            # A slot that is unset raises AttributeError, while a built-in field reads as None.
            if value is not descriptor and (value is not None or "__slots__" in vars(base)):
                fields[name] = value
    return fields


def _overrides(cls: type, methods: tuple[str, ...]) -> bool:
    """Whether any of these methods of `cls` is written in Python, as opposed to built in."""
    return any(type(getattr(cls, name)) is FunctionType for name in methods)
