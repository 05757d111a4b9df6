"""Places that look like one person's own. They are offered only to users who have been there."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.city import City
from chaml_core.runtime.settings import Settings

# The last level of a category such as "Homes, Work, Others:Homes". "Home Services" and "Funeral Home" are businesses.
_LEVELS = re.compile(r"[:>|]")
_HOME = re.compile(
    r"(private |my )?(homes?|houses?|residences?|apartments?|flats?|condos?|condominiums?)( private)?"
    r"|residential( buildings?)?( apartments? condos?)?|(apartment|condominium) (buildings?|complex|or condo)"
)


class PrivacyConfig(Settings):
    """Which places count as one person's own, and are offered only to users who have been there."""

    enabled: bool = Field(default=True, description="Off, every place is offered to everybody.")
    min_visitors: int = Field(
        default=1, ge=1, description="Stricter: a visited place needs so many visitors to be offered to others."
    )
    own_visits: int = Field(default=5, ge=1, description="So many visits by one person can make a place their own.")
    own_share: float = Field(default=0.8, gt=0, le=1, description="They do if they are this share of all its visits.")
    categories: list[str] = Field(default=[], description="Categories that are private, besides those for homes.")

    def applied_to(self, city: City, catalogue: Catalogue) -> Catalogue:
        """With the places marked that the city's events and their categories show to be private."""
        size, seen = len(catalogue), city.seen.numpy()
        pairs, visits = np.unique(
            city.visits.place.numpy()[seen] << 32 | city.visits.user.numpy()[seen], return_counts=True
        )
        most_by_one = np.zeros(size, np.int64)
        np.maximum.at(most_by_one, pairs >> 32, visits)
        visitors = np.bincount(pairs >> 32, minlength=size)
        return self.marked(catalogue, self.by_visits(np.bincount(pairs >> 32, visits, size), visitors, most_by_one))

    def by_visits(self, visits: np.ndarray, visitors: np.ndarray, most_by_one: np.ndarray) -> np.ndarray:
        """[P]. A place that nobody has visited comes from a place table, and gives nobody away."""
        is_ones_own = (most_by_one >= self.own_visits) & (most_by_one >= self.own_share * visits)
        return is_ones_own | ((visitors > 0) & (visitors < self.min_visitors))

    def marked(self, catalogue: Catalogue, by_visits: np.ndarray | bool = False) -> Catalogue:
        """With the places marked that are private already, `by_visits`, or by their category."""
        if not self.enabled:
            return catalogue
        categories = catalogue.table["category"]
        private = [name for name in pc.unique(categories).drop_null().to_pylist() if self.is_private(name)]
        by_category = pc.is_in(categories, pa.array(private, categories.type)).to_numpy()
        return catalogue.with_columns(private=catalogue.table["private"].to_numpy() | by_category | by_visits)

    def is_private(self, category: str) -> bool:
        last_level = _LEVELS.split(category)[-1].strip().casefold()
        if {category.casefold(), last_level} & {name.casefold() for name in self.categories}:
            return True
        return bool(_HOME.fullmatch(" ".join(re.findall(r"[^\W_]+", last_level))))
