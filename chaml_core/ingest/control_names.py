"""Finds the controls among a request's columns, and the names that were meant to be controls."""

import difflib
import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from chaml_core.ingest.column_names import ranks
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold

LIST_CONTROLS = ("candidates", "exclude", "only_categories")
CONTROLS = (*LIST_CONTROLS, "within_km", "new_only")

_BY_FOLDED = {fold(name): name for name in CONTROLS}
_IDS = "((poi|place|venue)s?)?(ids?|list)?"
# Other words for a control, over folded names. Slips of the finger are found by likeness.
_OTHER_WORDS = {
    "candidates": re.compile(f"candidates?{_IDS}"),
    "exclude": re.compile(f"(exclude[ds]?|excluding|exclusions?){_IDS}"),
    "only_categories": re.compile("(only|allowed|include)categor(y|ies)|categor(y|ies)(only|filter)"),
    "within_km": re.compile("(within|(max|search)?radius|maxdist(ance)?)(km|m|meters|metres|mi|miles)?|maxkm"),
    "new_only": re.compile("only(new|unvisited)|(unvisited|newplaces)only|exclude(visited|seen)"),
}


def holds_list(column: str) -> bool:
    return _BY_FOLDED.get(fold(column)) in LIST_CONTROLS


@lru_cache(maxsize=4096)
def _meant_control(column: str) -> str | None:
    if ranks(column):  # a request may be a copy of an event
        return None
    folded = fold(column)
    for name, pattern in _OTHER_WORDS.items():
        if pattern.fullmatch(folded):
            return name
    # The first letter must agree, or n_candidates would be a slip.
    near = difflib.get_close_matches(folded, [name for name in _BY_FOLDED if name[0] == folded[:1]], 1, cutoff=0.84)
    return _BY_FOLDED[near[0]] if near else None


def find_controls(columns: Sequence[str], taken: Collection[int]) -> dict[str, int]:
    """Return each control's position among the columns that fill no role. An error's message lacks its subject."""
    found: dict[str, int] = {}
    for position, column in enumerate(columns):
        if position in taken or len(column) > 80:
            continue
        if name := _BY_FOLDED.get(fold(column)):
            if name in found:
                raise ChamlError(f"has both {columns[found[name]]!r} and {column!r} for {name}; keep one.")
            found[name] = position
        elif meant := _meant_control(column):
            raise ChamlError(f"has {column!r}, which is not a control; did you mean {meant!r}?")
    return found
