"""The curriculum order `example`: the cities with the densest data come first."""

from typing import Literal

from pydantic import Field

from chaml_core.plugins import CityProfile, CurriculumOrder, Settings


class ExampleOrderConfig(Settings):
    """The example curriculum order."""

    per: Literal["place", "user"] = Field(default="place", description="Density is events for each place, or user.")


class DensestFirst(CurriculumOrder):
    example_order: ExampleOrderConfig = ExampleOrderConfig()  # becomes a section of the settings

    def sort_key(self, city: CityProfile) -> float:
        return -city.events / (city.places if self.example_order.per == "place" else city.users)
