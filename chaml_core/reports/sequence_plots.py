"""The plots of the report on sequences."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from chaml_core.evaluation.intervals import Difference
from chaml_core.reports.figures import BLUE, GREY, ORANGE, shortened, svg

LEVELS_SHOWN = 30


def intervals(differences: Mapping[str, Difference]) -> str:
    def draw(axes: Axes) -> None:
        for row, found in enumerate(differences.values()):
            ends = [end for end in (found.low, found.high) if end is not None]
            colour = ORANGE if ends and ends[0] * ends[1] > 0 else BLUE
            axes.plot(ends, [row] * len(ends), color=colour)
            axes.plot(found.mean, row, "o", color=colour)
        axes.axvline(0, color=GREY, zorder=0)
        axes.set_yticks(range(len(differences)), list(differences))
        axes.invert_yaxis()
        axes.set_xlabel("difference in precision at 1, with its 95% interval")

    return svg(draw, 9.2, 0.8 + 0.26 * len(differences))


def validation_losses(losses: Mapping[str, Mapping[int, float]]) -> str:
    def draw(axes: Axes) -> None:
        for name, curve in losses.items():
            axes.plot(list(curve), list(curve.values()), marker=".", label=name)
        axes.set(xlabel="round", ylabel="cross-entropy on validation users")
        axes.locator_params("x", integer=True)
        axes.legend(frameon=False)

    return svg(draw, 9.2, 3)


def principal_plane(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    """[n, 2] the first two principal components of `vectors` [n, d], and their share of the variance."""
    left, spread, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return left[:, :2] * spread[:2], float((spread[:2] ** 2).sum() / (spread**2).sum())


def embeddings(feature: str, levels: Sequence[str | None], vectors: np.ndarray) -> str:
    """The commonest of two or more `levels`, as in the paper's Fig. 5 and 6."""
    points, share = principal_plane(vectors[:LEVELS_SHOWN])
    names = shortened(["(missing)" if level is None else level for level in levels[:LEVELS_SHOWN]])

    def draw(axes: Axes) -> None:
        axes.scatter(points[:, 0], points[:, 1], s=12, color=BLUE)
        axes.set(title=f"{shortened([feature])[0]} ({share:.0%} of the variance)", xticks=[], yticks=[])
        axes.margins(0.18, 0.08)
        cast(Figure, axes.figure).draw_without_rendering()  # the layout must be final before labels are measured
        taken: list[Bbox] = []
        for name, point in zip(names, points, strict=True):
            for rise, side in ((3, "bottom"), (-3, "top")):
                label = axes.annotate(name, point, (0, rise), textcoords="offset points", ha="center", va=side, size=8)
                if not (box := label.get_window_extent()).count_overlaps(taken):
                    taken.append(box)
                    break
                label.remove()

    return svg(draw, 4.6, 4)
