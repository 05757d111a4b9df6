"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

from chaml_core.runtime.text import printable

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 15


def progress(items: Sequence[Item], label: str) -> Iterator[Item]:
    label = printable(label)
    if len(items) > 1 and sys.stderr.isatty() and threading.current_thread() is threading.main_thread():
        yield from track(items, description=escape(label), console=Console(stderr=True), transient=True)
        return
    printed = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - printed > SECONDS_BETWEEN_LINES:
            print(f"{label}: {done} of {len(items)}", file=sys.stderr, flush=True)
            printed = time.monotonic()
        yield item
