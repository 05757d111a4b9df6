"""Tells a name that somebody gave to a Prefect run from one that Prefect made up."""

import re
from typing import Any

from coolname.data import config

_WORD_LISTS: dict[str, Any] = config
_ANIMALS = "|".join(word for name in _WORD_LISTS["subj"]["lists"] for word in _WORD_LISTS[name]["words"])
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigma tau upsilon"
_MADE_UP = [
    rf"[a-z]+-({_ANIMALS})",  # by the server: quick-fossa
    rf"({_GREEK.replace(' ', '|')}|phi|chi|psi|omega)\d*-[a-z-]+",  # by its first UI: phi5-qualor
    r"[A-Z][a-z]+-[A-Z]\D*",  # by its second: Sleek-Slug
]


def if_given(name: str | None) -> str | None:
    """A name that only looks made up is lost, and the settings then name the run."""
    return None if not name or re.fullmatch("|".join(_MADE_UP), name) else name
