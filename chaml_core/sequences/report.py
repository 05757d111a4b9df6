"""One self-contained HTML page about a run of `chaml sequence`, with its plots."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from chaml_core.evaluation.intervals import Difference
from chaml_core.reports.pages import BLUE, GREY, ORANGE, render_page, shortened, svg
from chaml_core.runtime.config_layers import flatten
from chaml_core.sequences.predictors import FORMS, Classifier
from chaml_core.sequences.results import CUTOFFS, best_of
from chaml_core.sequences.saved import SequenceModel
from chaml_core.sequences.stages import Fits

LEVELS_SHOWN = 30


def interval_plot(differences: Mapping[str, Difference]) -> str:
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


def loss_plot(losses: Mapping[str, Mapping[int, float]]) -> str:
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


def embedding_plot(feature: str, levels: Sequence[str | None], vectors: np.ndarray) -> str:
    """Plot the commonest of a feature's `levels`, as in the paper's Fig. 5 and 6."""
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


def embedding_plots(model: SequenceModel) -> list[str]:
    """Plot the embeddings of each feature that has two levels or more."""
    network, vocabulary = model.predictor(), model.vocabulary
    assert isinstance(network, Classifier)
    features = [*vocabulary.step_features.items(), *vocabulary.sequence_features.items()]
    return [
        embedding_plot(name, levels, vectors[1:].numpy())  # row 0 is the unseen value
        for (name, levels), vectors in zip(features, network.encoder.feature_vectors(), strict=True)
        if len(levels) > 1
    ]


def render_report(fits: Fits) -> str:
    results, config = fits.results, fits.prepared.config
    plotted = best_of(results.valid, FORMS)
    return render_page(
        "sequence.html",
        config=config,
        settings=flatten(config.model_dump(mode="json")),
        notes=fits.prepared.notes,
        results=results,
        cutoffs=CUTOFFS,
        intervals=interval_plot({name: found["precision_at_1"] for name, found in results.differences.items()}),
        losses=loss_plot(fits.losses),
        plotted=plotted,
        embeddings=embedding_plots(fits.model(plotted)),
        levels_shown=LEVELS_SHOWN,
    )
