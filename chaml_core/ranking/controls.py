"""What a request asks of its list."""

from dataclasses import dataclass

from chaml_core.runtime.errors import ChamlError

Names = tuple[str, ...]
LIST_CONTROLS = ("candidates", "exclude", "only_categories")
CONTROLS = (*LIST_CONTROLS, "within_km", "new_only")


@dataclass(frozen=True)
class Controls:
    """None is no restriction. An empty `candidates` or `only_categories` lets nothing qualify."""

    candidates: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    only_categories: tuple[str, ...] | None = None
    within_km: float | None = None
    new_only: bool = False

    def __post_init__(self) -> None:
        if self.within_km is not None and not self.within_km > 0:
            raise ChamlError(f"within_km must be above 0, not {self.within_km:g}.")

    def combined_with(self, other: "Controls") -> "Controls":
        """The controls that a place meets only if it meets both."""
        radii = [km for km in (self.within_km, other.within_km) if km is not None]
        return Controls(
            candidates=_in_both(self.candidates, other.candidates),
            exclude=tuple(dict.fromkeys(self.exclude + other.exclude)),
            only_categories=_in_both(self.only_categories, other.only_categories),
            within_km=min(radii, default=None),
            new_only=self.new_only or other.new_only,
        )


NO_CONTROLS = Controls()


def _in_both(first: Names | None, second: Names | None) -> Names | None:
    if first is None or second is None:
        return second if first is None else first
    allowed = set(second)
    return tuple(name for name in first if name in allowed)
