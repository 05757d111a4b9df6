"""Gives one name to a city or a category that is spelled in several ways, such as 'Tokyo' and 'TOKYO'."""

from collections import defaultdict
from collections.abc import Collection

from chaml_core.data.labels import plain_name
from chaml_core.ingest.staging import Staging


def respell_cities(staging: Staging, known: Collection[str]) -> None:
    """The spelling in `known` wins, and then the commonest. Names whose places lie apart stay two cities."""
    if staging.config.group_cities == "never":
        return
    alike = defaultdict(set)
    for name in [*known, *(name for (name,) in staging.run("spellings.city_names"))]:
        alike[plain_name(name)].add(name)
    if spellings := [
        {"name": name, "plain": plain, "is_known": name in known}
        for plain, names in alike.items()
        for name in names
        if len(names) > 1
    ]:
        changes = staging.run("spellings.city_changes", spellings=spellings, radius_km=staging.config.radius_km)
        _rename(staging, "spellings.rename_cities", dict(changes), "cities_respelled")


def join_reordered_categories(staging: Staging) -> None:
    """Under a singular name such as `category`, only a second order shows that the text is a list."""
    changes = dict(staging.run("spellings.reordered_categories"))
    _rename(staging, "spellings.rename_categories", changes, "categories_reordered")


def _rename(staging: Staging, statement: str, changes: dict[str, str], code: str) -> None:
    if changes:
        staging.run(statement, old=list(changes), new=list(changes.values()))
        staging.note(code, count=len(changes), example=min(changes), kept=changes[min(changes)])
