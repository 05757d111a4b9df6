"""Lets a process clean up before SIGTERM or SIGHUP ends it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """The signal unwinds the block, and then ends the process. One that is ignored or handled already is left so."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDING if in_main_thread and signal.getsignal(number) is signal.SIG_DFL]
    received: list[int] = []

    def release() -> None:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)

    def unwind(number: int, _frame: object) -> NoReturn:
        release()  # a second signal does not wait
        received.append(number)
        raise SystemExit(128 + number)

    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        release()
        if received:
            signal.raise_signal(received[0])
