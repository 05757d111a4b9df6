"""What the reader assumed or doubts, as values, and the sentence for each. None of them holds a user's id."""

from typing import Any

from pydantic import BaseModel

_AS_TEXT = "Export the ids again as text. If they are right as written, give --trust ids."
_FAR = (
    "The place table puts the place of {count:,} event{s} over {limit} km from the event's own point: {where} has "
    "{example!r} {km:,.0f} km away. "
)
_SCATTERED = (
    "Place ids at points over {limit} km apart: {count:,}, such as {example!r}, whose events span {km:,.0f} km. "
    "If ids are numbered by city, add a city column. "
)
_DEVICE = "If the events hold where the user or the device was, give "
_AWAKE = "{where}: the times state no zone, and put {night:.0%} of the visits between 2 and 6 at night if they are "
_OPPOSED = (
    "Offsets that are the opposite of the place's zone, as JavaScript's are: {count:,}. {where} has {example} in "
    "{zone}. If the times are local time at the place, "
)
_GROUPED = "are grouped into {count:,} area{s} with a radius of {km:g} km (--radius-km)."
_UPDATE = "`chaml adapt --places` brings the model up to date."

# The zone of times that state none.
CLOCKS = {
    "clock_utc": "Times state no zone, and are read as UTC. If they are local time at the place: --timezone local.",
    "clock_local": "Times state no zone, and are read as local time at the place. If they are UTC: --timezone UTC.",
    "clock_column": "Times state no zone, and are read in that of their row's zone column. "
    "If they are UTC: --timezone UTC.",
    "clock_given": "Times state no zone, and are read in {example}.",
}
# Where one reading was taken of several.
ASSUMPTIONS = {
    "rival_column": "{where}: {role} is the column {column!r}, but could also be {example!r}. For that, give {option}",
    "guessed_encoding": "Text that is not UTF-8 is read as {example}. If names look wrong: --encoding.",
    "day_first": "Dates are read day first, as {example!r} shows.",
    "month_first": "Dates are read month first, as {example!r} shows.",
    "day_numbers": "Times such as 41002.75 are read as a spreadsheet's day numbers.",
    **CLOCKS,
    "city_column_ignored": "The city column is ignored: --city puts every row in {example!r}.",
    "cities_respelled": "Spellings of one city are joined, such as {example!r} to {kept!r} "
    "(--group-cities never keeps them).",
    "categories_reordered": "Categories that differ only in order are joined, such as {example!r} to {kept!r}.",
    "places_respelled": "Spellings of one place id are joined: {count:,}, such as {example!r} to {kept!r} "
    "(--trust ids keeps them).",
    "none_word": "{where}: the {role}{quoted} is a word for no value, and is read as an empty cell in {count:,} "
    "row{s}. If it is real, give it as --keep-word WORD.",
    "repeats_merged": "The same user at the same place again within {seconds} seconds is one visit. "
    "Rows merged: {count:,}.",
    "visits_carried": "Visits that merged_into carries to their place's successor: {count:,}.",
    "stray_times": "Rows that lie over a year from the rest of the log are dropped: {count:,}. {where} has {example}. "
    "If they are right, give --trust times.",
    "listed_point_taken": _FAR + "The table's point is taken (--trust points keeps the event's).",
    "grouped_as_asked": f"Places {_GROUPED}",
    "grouped_unlabelled": f"No city is given, so places {_GROUPED}",
    "grouped_districts": "The {labels:,} city names look like districts (--group-cities never keeps them), so places "
    + _GROUPED,
    "rows_without_city": "Rows with no city ({count:,}) go to a city within {km:g} km, or to a new area.",
}
# Where the input may not be what it seems.
WARNINGS = {
    "files_left_out": "Files that are left out, since their names or columns are not those of {kind}: {example}. "
    "One that is given by its own name is read.",
    "coarse_times": "Times are 32-bit floats, too coarse to order visits under two minutes apart.",
    "zone_abbreviation": "%Z takes each abbreviation for one zone: BST is Bangladesh, and CST is Chicago. "
    "For another, write the abbreviation itself in --time-format, and give --timezone.",
    "timezone_unused": "--timezone changed nothing: every time states its own zone, or counts from the epoch.",
    # These two stop the reading if they are many.
    "opposed_zone_column": _OPPOSED + "give --timezone local. If the offsets are right, give --trust times.",
    "opposed_offset": _OPPOSED + "write {example} itself in --time-format, and give --timezone local. "
    "If the offsets are right, give --trust times.",
    "dates_only": "Every time is midnight. Without the time of day, one day's visits have no order.",
    "lost_positions": "Events kept without their unusable user_lat and user_lon: {count:,}.",
    "scattered_ids": _SCATTERED + _DEVICE + "--places FILE {option}",
    "float_ids": "Every {role} ends in '.0', as if it had been a float. Ids are text, and are given back so.",
    "relabelled": "Events that name another city than the place table does: {count:,}, such as {example!r} in "
    "{label!r} and not {city!r}. The table is believed. If ids are numbered by city, give --group-cities never.",
    "unread_closure": "{where}: {example!r} says neither open nor closed. Such cells are passed over: {count:,}. "
    "Write true or false, or the date of closing.",
    "neighbouring_city": "{example!r} lies within {km:g} km of a larger city, and is kept apart. "
    "To merge such neighbours: --group-cities always.",
    "scattered_city": "Many places of {example!r} lie over {km:g} km from its centre. "
    "If the name covers several cities: --group-cities always.",
    "missing_signal": "The input has no column {example!r}. {suggestion}",
    "missing_context": "The requests have no {example!r}, which the model reads. They are ranked without it.",
    "label_among_numbers": "{column!r} holds mostly numbers, but {example!r} is none, and is read as a label.",
    "comma_in_number": "{column!r} has {example!r}, which is read as {number:g}. "
    "If the comma groups thousands, leave it out.",
    "mostly_unknown_places": "{where}: most rows have a place that the model lacks, such as {example!r}.",
    "newly_listed": "The place table lists places that the model lacks, and does not offer: {count:,}, such as "
    "{example!r}. " + _UPDATE,
    "newly_closed": "The place table closes places that the model still offers: {count:,}, such as {example!r}. "
    + _UPDATE,
}
# Where the reading stops.
REFUSALS = {
    "swapped_points": "{where}: the columns {lat!r} and {lon!r} look swapped. Points lie at sea or far from any town, "
    "and would not if swapped. If they are right, give --trust points. If all are swapped, give {option}",
    "far_from_listed": _FAR + "If both are right, give --trust points. " + _DEVICE + "{option}",
    "devices_points": _SCATTERED + "If the places move, give --trust points. " + _DEVICE + "--places FILE {option}",
    "rounded_id": "{where}: the {role} looks rounded by a spreadsheet, so ids cannot be told apart. " + _AS_TEXT,
    "users_respelled": "User ids that are written in two ways, as 007 and 7 are: {count:,} pair{s}, such as those of "
    "{where} and {other}. " + _AS_TEXT,
    "endless_merge": "{where}: merged_into leads from {example!r} in a circle, or to two places. "
    "Give it one successor.",
    "other_epoch": "Rows that lie far from the rest of the log in time: {count:,}. {where} has {example}, {years} "
    "years away. If it counts from another epoch, as Apple's clocks do from 2001, export the times as ISO 8601. "
    "If they are right, give --trust times.",
    "awake_as_utc": _AWAKE + "UTC, against {other_night:.0%} if they are local time at the place. "
    "Give --timezone local, or --timezone UTC if they are UTC.",
    "awake_as_local": _AWAKE + "local time, against {other_night:.0%} if they are UTC. "
    "Give --timezone UTC, or --timezone local if they are local time at the place.",
}

_WRONG_COLUMN = "If the wrong column was taken, give {}."
_BOTH = "Give both in degrees, or leave both empty."
# What a bad row has, and the remedy. Other reasons to drop a row, such as `duplicate`, are no sign of a misread file.
BAD_ROWS = {
    "ragged_row": ("cells that do not match the columns", "Keep empty cells, and quote values with a delimiter."),
    "no_user_id": ("no user id", _WRONG_COLUMN.format("{user_id}")),
    "no_poi_id": ("no place id", _WRONG_COLUMN.format("{poi_id}")),
    "no_time": ("no time", _WRONG_COLUMN.format("{timestamp}")),
    "unreadable_time": ("an unreadable time", "Give its format, such as --time-format '%d/%m/%Y %H:%M'."),
    "impossible_time": ("a time outside 1971 to 2099", "If it was misread, give --time-format."),
    "unreadable_zone": ("a time with no known zone", "Give the zone of the times, such as --timezone Asia/Tokyo."),
    "no_coordinates": ("no coordinates", "A place table can supply them: --places FILE."),
    "unreadable_coordinates": ("unreadable coordinates", "Write them as decimal degrees, such as -73.9922."),
    "impossible_coordinates": ("impossible coordinates", "Latitude runs from -90 to 90, longitude from -180 to 180."),
    "zero_coordinates": ("the coordinates (0, 0)", "A place table can supply real ones: --places FILE."),
    "unlisted_place": ("no coordinates, and a place that the place table lacks", "Add it to the table."),
    "ambiguous_place": ("a place id that several cities use", "Add a city column, or give --city NAME."),
    "conflicting_place": ("the id of a place that is listed elsewhere", "Add a city column if ids repeat by city."),
    "no_request_id": ("no request id", ""),
    "repeated_request_id": ("an id that appears twice", "Each request needs an id of its own."),
    "no_position": ("only one of user_lat and user_lon", _BOTH),
    "unreadable_position": ("a user_lat or user_lon that is not a number", _BOTH),
    "impossible_position": ("an impossible user_lat or user_lon", _BOTH),
    "zero_position": ("the position (0, 0)", _BOTH),
}


class Problem(BaseModel, frozen=True):
    """`where` is a file, or a file and a line. `facts` are the other values that the sentence of `code` names."""

    code: str
    where: str | None = None
    count: int | None = None
    example: str | None = None
    facts: dict[str, Any] = {}

    def __str__(self) -> str:
        sentence = (ASSUMPTIONS | WARNINGS | REFUSALS)[self.code]
        plural = "" if self.count == 1 else "s"
        return sentence.format(**dict(self), **self.facts, s=plural, quoted=_quoted(self.example)).strip()


def _quoted(example: str | None) -> str:
    return f" ({example[:120]!r})" if example else ""


def describe_bad_row(reason: str, example: str | None, options: dict[str, str]) -> str:
    """Return what the row has, and the remedy. `options` are those that name each role's column."""
    cause, remedy = BAD_ROWS[reason]
    return f"{cause}{_quoted(example)}. {remedy.format_map(options)}".strip()


def describe_dropped(what: str, counts: dict[str, int]) -> list[str]:
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())
    return [f"{what} dropped: {reasons}. --rejects FILE lists them."] if counts else []
