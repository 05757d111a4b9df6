"""The bounds of what is read."""

import time

from chaml_core.runtime.errors import ChamlError

# Sizes past which a file is refused. Real exports stay far below them.
MAX_LINE_CHARACTERS = 1_000_000
MAX_CELL_BYTES = 4_000_000  # the longest line, in any script
MAX_GEOJSON_CHARACTERS = 250_000_000
MAX_ROWS = 500_000_000
MAX_COLUMNS = 2_000
MAX_CITIES = 100_000
MAX_LINES_ABOVE_HEADER = 100
MAX_LINES_IN_A_ROW = 500
# Real logs unpack to 3 to 40 times their size, and take several bytes a row. A small file is not held to that.
MAX_UNPACKING = 100
ALWAYS_UNPACKED_BYTES = 64_000_000
ALWAYS_READ_ROWS = 2_000_000
WORKBOOK_MEMORY_BYTES = 1_100_000_000

MAX_SHARED_IDS = 0.05  # labels that share more of their place ids number them by city, and are no districts
_GRACE_SECONDS = 86_400  # a local time that was read as UTC is up to 14 hours ahead


class UnopenedError(ChamlError):
    """A file is packed or too large to open. It may hold rows, so a folder's is never passed over as a stray."""


def unpacking_limit(stored_bytes: int) -> int:
    return max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKING * stored_bytes)


def check_unpacked(name: object, unpacked_bytes: int, stored_bytes: int) -> None:
    if unpacked_bytes > unpacking_limit(stored_bytes):
        raise UnopenedError(
            f"{name} unpacks to more than the limit of {ALWAYS_UNPACKED_BYTES // 10**6} MB or {MAX_UNPACKING} times "
            "its size, whichever is more. If it is sound, save it as plain CSV."
        )


def check_rows(name: object, rows: int, stored_bytes: int = MAX_ROWS) -> None:
    limit = min(MAX_ROWS, max(ALWAYS_READ_ROWS, stored_bytes))
    if rows > limit:
        raise UnopenedError(f"{name} has more than {limit:,} rows, which is the limit for a file of its size.")


def latest_time_us() -> int:
    """Any later time is in the future."""
    return int(time.time() + _GRACE_SECONDS) * 1_000_000
