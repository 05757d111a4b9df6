"""The bounds of what is read."""

import time

# Sizes past which a file is refused. Real exports stay far below them.
MAX_LINE_CHARACTERS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CITIES = 100_000
MAX_LINES_ABOVE_HEADER = 100
MAX_LINES_IN_A_ROW = 500

MAX_SHARED_IDS = 0.05  # labels that share more of their place ids number them by city, and are no districts
_GRACE_SECONDS = 86_400  # a local time that was read as UTC is up to 14 hours ahead


def latest_time_us() -> int:
    """Any later time is in the future."""
    return int(time.time() + _GRACE_SECONDS) * 1_000_000
