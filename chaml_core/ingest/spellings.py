"""Gives a city that is spelled several ways, such as 'Tokyo' and 'TOKYO', one name."""

import re
import unicodedata
from collections import defaultdict

import pyarrow as pa

from chaml_core.ingest.staging import Staging


def _plain(name: str) -> str:
    """A name without its case, accents, character width, spaces and full stops."""
    return re.sub(r"[\u0300-\u036f\s.'’]", "", unicodedata.normalize("NFKD", name).casefold())


def unify_spellings(staging: Staging, known_places: pa.Table | None) -> None:
    """The model's spelling wins, and then the commonest. Names whose places lie apart stay two cities."""
    if staging.config.group_cities == "never":
        return
    known = [] if known_places is None else known_places["city"].unique().to_pylist()
    alike = defaultdict(set)
    for name in [*known, *(name for (name,) in staging.run("city_names"))]:
        alike[_plain(name)].add(name)
    rows = [
        {"city": name, "plain": plain, "known": name in known}
        for plain, names in alike.items()
        if len(names) > 1
        for name in names
    ]
    if not rows:
        return
    staging.connection.register("spellings", pa.Table.from_pylist(rows))
    changes = staging.run("respellings", radius_km=staging.config.radius_km)
    staging.connection.unregister("spellings")
    if changes:
        staging.run("respell", old=[old for old, _ in changes], new=[new for _, new in changes])
        staging.assumptions.append(
            f"Spellings of one city are joined, such as {changes[0][0]!r} to {changes[0][1]!r} "
            "(--group-cities never keeps them)."
        )
