"""Private places, which are offered only to users who have been there. docs/serving.md gives the rules."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator

from chaml_core.data.catalogue import Catalogue, index_in
from chaml_core.data.city import City
from chaml_core.data.place_table import with_columns
from chaml_core.runtime.settings import Settings

MIN_VISITORS = 3

_MEMBERS, _LEVELS = re.compile(r"[,;|]"), re.compile(r"[:>]")
_FOURSQUARE_GROUP = "homes, work, others"  # one level, which also holds offices
# "Home Services" and "Funeral Home" are businesses.
_DWELLING = re.compile(
    r"(private |my )?(homes?|houses?|residences?|apartments?|flats?|condos?|condominiums?)( private)?"
    r"|residential( buildings?)?( apartments? condos?)?|(apartment|condominium) (buildings?|complex|or condo)"
)


class PrivacyConfig(Settings):
    """Which places are private, and so offered only to users who have been there."""

    enabled: bool = Field(default=True, description="Off, every place is offered to everybody.")
    min_visitors: int = Field(
        default=MIN_VISITORS,
        ge=1,
        description="A place that no place table lists is private until so many people have visited it. At least 3.",
    )
    own_visits: int = Field(
        default=5, ge=1, description="So many visits by one person can make a listed place with no category their own."
    )
    own_share: float = Field(default=0.8, gt=0, le=1, description="They do if they are this share of all its visits.")
    categories: list[str] = Field(default=[], description="Categories that are private, besides those of dwellings.")

    @field_validator("min_visitors")
    @classmethod
    def _is_never_laxer(cls, visitors: int) -> int:
        return max(visitors, MIN_VISITORS)

    def applied_to(self, city: City, catalogue: Catalogue) -> Catalogue:
        """The catalogue, with what the city's events show of each place's privacy."""
        table, size, seen = catalogue.table, len(catalogue), city.seen.numpy()
        pairs, visits = np.unique(
            city.visits.place.numpy()[seen] << 32 | city.visits.user.numpy()[seen], return_counts=True
        )
        place, most_by_one = pairs >> 32, np.zeros(size, np.int64)
        np.maximum.at(most_by_one, place, visits)
        visitors = np.bincount(place, minlength=size)
        looks_personal = self.looks_personal(np.bincount(place, visits, size), most_by_one)

        # Any event may name a dwelling, unless the place table has a category of its own for the place.
        is_dwelling = np.zeros(size, bool)
        if named := catalogue.event_categories:
            is_dwelling[catalogue.find(named["poi_id"].filter(self._name_dwellings(named["category"])))] = True
        is_dwelling &= ~_has_listed_category(table)
        facts = with_columns(
            table, visitors=visitors, personal_visitors=visitors * looks_personal, dwelling=is_dwelling
        )
        return catalogue.with_table(self.marked(facts))

    def looks_personal(self, visits: np.ndarray, most_by_one: np.ndarray) -> np.ndarray:
        """[P] whether one person made nearly all of each place's visits."""
        return (most_by_one >= self.own_visits) & (most_by_one >= self.own_share * visits)

    def remembering(self, places: pa.Table, earlier: pa.Table) -> pa.Table:
        """`places`, marked so that what was private in their `earlier` table is not made public by a loss of events.

        A personal place stays so until it has more visitors than it had. A dwelling stays one until a place table
        gives it another category.
        """
        before = earlier.take(pc.index_in(places["poi_id"], earlier["poi_id"].combine_chunks()))
        visitors, had = places["visitors"].to_numpy(), before["personal_visitors"].fill_null(0).to_numpy()
        has_gained = (visitors > had) & (visitors >= self.min_visitors)
        is_relabelled = pc.not_equal(places["category"], before["category"]).fill_null(True).to_numpy()
        was_dwelling = before["dwelling"].fill_null(False).to_numpy() & ~(_has_listed_category(places) & is_relabelled)
        facts = with_columns(
            places,
            personal_visitors=np.maximum(places["personal_visitors"].to_numpy(), had * ~has_gained),
            dwelling=places["dwelling"].to_numpy() | was_dwelling,
        )
        return self.marked(facts)

    def marked(self, places: pa.Table) -> pa.Table:
        """With the column `private` set from the other columns."""
        is_dwelling = places["dwelling"].to_numpy() | self._name_dwellings(places["category"])
        is_personal = (places["personal_visitors"].to_numpy() > 0) & places["category"].is_null().to_numpy()
        has_few_visitors = places["visitors"].to_numpy() < self.min_visitors
        is_private = is_dwelling | np.where(places["listed"].to_numpy(), is_personal, has_few_visitors)
        return with_columns(places, dwelling=is_dwelling, private=is_private & self.enabled)

    def is_dwelling(self, category: str) -> bool:
        """Whether the last level of the category, or of any member of its list, is a dwelling or in `categories`."""
        members = [category, *_MEMBERS.split(category.casefold().replace(_FOURSQUARE_GROUP, ""))]
        names = {name.strip().casefold() for member in members for name in (member, _LEVELS.split(member)[-1])}
        if names & {name.casefold() for name in self.categories}:
            return True
        return any(_DWELLING.fullmatch(" ".join(re.findall(r"[^\W_]+", name))) for name in names)

    def _name_dwellings(self, categories: pa.ChunkedArray) -> np.ndarray:
        dwellings = list(filter(self.is_dwelling, pc.unique(categories).drop_null().to_pylist()))
        return index_in(categories, pa.array(dwellings, pa.string())) >= 0


def _has_listed_category(places: pa.Table) -> np.ndarray:
    return pc.and_(places["listed"], places["category"].is_valid()).to_numpy()
