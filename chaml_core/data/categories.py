"""A place's category, which may be a list of several."""

import re
from collections.abc import Iterable
from functools import lru_cache

CATEGORY_SEPARATOR = ", "


@lru_cache(maxsize=2**16)
def _members(category: str) -> frozenset[str]:
    return frozenset(re.split(rf"{CATEGORY_SEPARATOR}|\s*\|\s*", category.casefold()))


def is_among(category: str | None, names: Iterable[str]) -> bool:
    """Whether one of `names` is the category, or some members of its list, in any letter case."""
    return category is not None and any(_members(name) <= _members(category) for name in names)
