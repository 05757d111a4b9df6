"""Which JSON values may stand in a cell: text, a number of a sensible size, or null."""

from typing import Any

_IDS = ("request_id", "poi_id")
_LONGEST_INTEGER_ID = 10**40  # a UUID as a number has 39 digits
_EXACT_FLOATS = 2**53
_LARGEST_NUMBER = 1e19  # above any time in nanoseconds
_TYPE_NAMES = {dict: "an object", list: "a list", bool: "a boolean"}


def _is_unicode(text: str) -> bool:
    """JSON can hold half of a surrogate pair."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def wrong_value(field: str, value: Any) -> str | None:
    """Say what is wrong with the value, without showing it."""
    if value is None:
        return None
    if isinstance(value, str):
        return None if _is_unicode(value) else "is not valid Unicode"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return f"is {_TYPE_NAMES.get(type(value), 'of another type')}, not text or a number"
    if value != value:
        return "is NaN"
    limit = _LARGEST_NUMBER if field not in _IDS else _LONGEST_INTEGER_ID if isinstance(value, int) else _EXACT_FLOATS
    return None if abs(value) < limit else "is too large a number"


def first_wrong_value(field: str, values: list[Any]) -> tuple[int, str] | None:
    """A column of one type is checked as a whole, which is several times faster than value by value."""
    types = set(map(type, values))
    present = list(filter(None, values)) if type(None) in types else values
    types.discard(type(None))
    if types == {str} and _is_unicode("".join(present)):
        return None
    if types in ({int}, {float}) and sum(map(abs, present)) < (_EXACT_FLOATS if field in _IDS else _LARGEST_NUMBER):
        return None
    faults = ((at, wrong_value(field, value)) for at, value in enumerate(values))
    return next(((at, fault) for at, fault in faults if fault), None)
