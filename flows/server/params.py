"""A body's `params`, which hold for all of its requests."""

import difflib
from dataclasses import dataclass
from typing import Any

from chaml.flows.server.refusals import invalid
from chaml_core.ingest.control_names import find_controls
from chaml_core.ingest.limits import MAX_COLUMNS
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold
from chaml_core.serving.control_cells import controls_of

DEFAULT_K = 10
# In a request, `category` may be a copy of an event's. Here it can only be meant as a control.
_OTHER_WORDS = {"k": "k", "topk": "k", "topn": "k", "category": "only_categories", "categories": "only_categories"}


@dataclass(frozen=True)
class Params:
    k: int = DEFAULT_K
    details: bool = False
    controls: Controls = NO_CONTROLS


def read_params(params: Any) -> Params:
    if params is None:
        return Params()
    if not isinstance(params, dict):
        raise invalid("params must be an object.")
    details = params.get("details")
    if not isinstance(details, bool | None):
        raise invalid("params: details must be true or false.")
    others = [name for name in params if name not in ("k", "details")]
    return Params(_length(params.get("k")), bool(details), _controls(params, others) if others else NO_CONTROLS)


def _length(k: Any) -> int:
    if k is None:
        return DEFAULT_K
    if not (type(k) is int or (type(k) is float and k.is_integer())) or k < 1:
        raise invalid("params: k must be a whole number, at least 1.")
    return int(k)


def _controls(params: dict[str, Any], names: list[str]) -> Controls:
    found = controls_among(names, "params")
    for name in names:
        if meant := _meant_param(name):
            raise invalid(f"params has {name!r}, which is not a parameter; did you mean {meant!r}?")
    try:
        return controls_of({control: params[name] for control, name in found.items()})
    except ChamlError as error:
        raise invalid(f"params: {error}") from None


def controls_among(names: list[str], subject: str) -> dict[str, str]:
    """Each control's name as it was written. A near miss is refused."""
    if len(names) > MAX_COLUMNS:
        raise invalid(f"{subject} has more than {MAX_COLUMNS:,} fields.")
    try:
        return {control: names[position] for control, position in find_controls(names, taken=()).items()}
    except ChamlError as error:
        raise invalid(f"{subject} {error}") from None


def _meant_param(name: str) -> str | None:
    if len(name) > 80:
        return None
    folded = fold(name)
    return "details" if difflib.get_close_matches(folded, ["details"], cutoff=0.75) else _OTHER_WORDS.get(folded)
