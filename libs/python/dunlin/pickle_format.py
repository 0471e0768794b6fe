"""The details of pickling that a client and its workers must agree on."""

from collections.abc import Callable
from typing import Any

PROTOCOL = 5

# Arguments that begin with this byte continue their function's pickle, and refer to objects in it.
# They can be loaded only by an unpickler that has just loaded the function.
CONTINUATION = b"+"


def set_class_state(set_state: Callable[[type, Any], object], cls: type, state: Any) -> None:
    """Gives an unpickled class its attributes, by way of cloudpickle's `set_state`.

    cloudpickle ignores the second part of a class's state. Dunlin's pickler uses that part for the
    attributes of an enum's members, which are restored here.
    """
    set_state(cls, state)
    for name, attributes in state[1].items():
        vars(vars(cls)["_member_map_"][name]).update(attributes)
