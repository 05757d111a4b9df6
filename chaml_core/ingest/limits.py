"""Sizes past which a file is refused. Real exports stay far below them."""

MAX_LINE_CHARACTERS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CITIES = 100_000
MAX_LINES_ABOVE_HEADER = 100
MAX_LINES_IN_A_ROW = 500
