"""In a worker: turns the SIGTERM of a timeout or a cancel into an exception inside the call."""

import faulthandler
import os
import signal
from typing import NoReturn

from . import current, outcomes
from .errors import Interrupted


def install() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    # Python runs no handler while a call is inside compiled code, but this still says where it is.
    faulthandler.register(signal.SIGTERM, 2, all_threads=False, chain=True)
    os.register_at_fork(after_in_child=_uninstall)


def die_of(interruption: Interrupted) -> NoReturn:
    """Reports where the call was, and then ends the worker as the signal would have."""
    # It goes the same way as the stack that faulthandler has written, so that it comes after that.
    os.write(2, outcomes.format_error(interruption).encode(errors="backslashreplace"))
    _die()


def _interrupt(*_: object) -> None:
    if current.call.frame is None:
        _die()
    if not isinstance(current.call.ending, Interrupted):
        interruption = Interrupted("the call has timed out, or has been cancelled")
        current.call.end_worker_with(interruption)
        raise interruption


def _uninstall() -> None:
    faulthandler.unregister(signal.SIGTERM)
    if signal.getsignal(signal.SIGTERM) is _interrupt:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _die() -> NoReturn:
    _uninstall()
    signal.raise_signal(signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)
