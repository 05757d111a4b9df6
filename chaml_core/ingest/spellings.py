"""Gives one name to a city or a category that is spelled several ways, such as 'Tokyo' and 'TOKYO'."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from chaml_core.data.labels import Labels
from chaml_core.ingest.columns import Points
from chaml_core.ingest.known_places import km_between
from chaml_core.ingest.staging import Staging


class _Use(NamedTuple):
    """How many rows have a spelling, and their median point if they have any."""

    rows: int = 0
    lat: float | None = None
    lon: float | None = None


def _plain(name: str) -> str:
    """A name without its case, accents, character width, spaces and full stops."""
    return re.sub(r"[\u0300-\u036f\s.'’]", "", unicodedata.normalize("NFKD", name).casefold())


def _may_be_one_city(first: _Use, second: _Use, radius_km: float) -> bool:
    """A name with no coordinates may be anywhere."""
    return first.lat is None or second.lat is None or bool(km_between(*first[1:], *second[1:]) <= radius_km)


def _respellings(
    staging: Staging, names: Iterable[str], known: Collection[str], measure: Callable[[list[str]], dict[str, _Use]]
) -> dict[str, str]:
    """The model's spelling wins, and then the commonest. Names whose places lie apart stay two cities."""
    others = [name for name in names if name not in known]
    if staging.config.group_cities == "never" or not others:
        return {}
    alike = defaultdict(list)
    for name in [*known, *others]:
        alike[_plain(name)].append(name)
    groups = [group for group in alike.values() if len(group) > 1]
    if not groups:
        return {}
    uses = defaultdict(_Use, measure([name for group in groups for name in group]))
    changes = {}
    for group in groups:
        group.sort(key=lambda name: (name not in known, -max(uses[name].rows, 1), name))
        for name in group:
            best = next(new for new in group if _may_be_one_city(uses[name], uses[new], staging.config.radius_km))
            if name not in known and best != name:
                changes[name] = best
    if changes:
        staging.assumptions.append(
            f"Spellings of one city are joined, such as {min(changes)!r} to {changes[min(changes)]!r} "
            "(--group-cities never keeps them)."
        )
    return changes


def respell_staged(staging: Staging, known: Collection[str]) -> None:
    def measure(names: list[str]) -> dict[str, _Use]:
        return {name: _Use(*use) for name, *use in staging.run("spelling_sizes", names=names)}

    if changes := _respellings(staging, [name for (name,) in staging.run("city_names")], known, measure):
        staging.run("respell", old=list(changes), new=list(changes.values()))


def respell_labels(staging: Staging, known: Collection[str], cities: Labels, points: Points) -> Labels:
    def use(rows: np.ndarray) -> _Use:
        located = rows[points.problem[rows] == 0]
        if not len(located):
            return _Use(len(rows))
        return _Use(len(rows), float(np.median(points.lat[located])), float(np.median(points.lon[located])))

    changes = _respellings(staging, cities.names, known, lambda _: {name: use(rows) for name, rows in cities.groups()})
    if not changes:
        return cities
    respelled = Labels.of([changes.get(name, name) for name in cities.names])
    return Labels(cities.spread(respelled.codes.tolist()), respelled.names)


def join_reordered_categories(staging: Staging) -> None:
    """Under a singular name such as `category`, only a second order shows that the text is a list."""
    if changes := dict(staging.run("reordered_categories")):
        staging.run("rename_categories", old=list(changes), new=list(changes.values()))
        old, new = next(iter(changes.items()))
        staging.assumptions.append(f"Categories that differ only in order are joined, such as {old!r} to {new!r}.")
