"""The training report's plots, as inline SVG."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from chaml_core.evaluation.calibration import Reliability
from chaml_core.evaluation.example import Example
from chaml_core.reports.pages import BLUE, GREY, ORANGE, shortened, svg
from chaml_core.transfer.checkpointer import TrainingHistory

TIME_BINS = 50
POOL_LABEL = "the pool: only cities above this line could be drawn"
FIGURES = {"likelihood": "log-likelihood", "ndcg": "NDCG@10"}  # of a `Validation`


def _bins(training: TrainingHistory) -> list[np.ndarray]:
    return np.array_split(np.arange(len(training.steps)), min(TIME_BINS, len(training.steps)))


def loss_curve(training: TrainingHistory) -> str:
    def draw(axes: Axes) -> None:
        loss, bins = np.array([step.loss for step in training.steps]), _bins(training)
        axes.plot([steps[-1] + 1 for steps in bins], [loss[steps].mean() for steps in bins], color=BLUE, marker=".")
        axes.set(xlabel="step", ylabel="query loss on base cities")

    return svg(draw, 3.4, 2.6)


def validation_curve(training: TrainingHistory, figure: str) -> str:
    def draw(axes: Axes) -> None:
        points = training.validations
        axes.plot([one.step for one in points], [getattr(one, figure) for one in points], color=BLUE, marker="o")
        axes.axvline(training.best_step, color=ORANGE, linestyle="--", label="checkpoint kept")
        axes.set(xlabel="step", ylabel=f"validation {FIGURES[figure]}")
        axes.legend(frameon=False)

    return svg(draw, 3.4, 2.6)


def reliability_diagram(reliability: Reliability) -> str:
    def draw(axes: Axes) -> None:
        sizes = 10 + 250 * np.array(reliability.requests) / max(reliability.requests)
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", zorder=0)
        axes.scatter(reliability.predicted, reliability.observed, sizes, color=BLUE, clip_on=False)
        axes.set(xlabel="probability of the top place", ylabel="how often it was next", xlim=(0, 1), ylim=(0, 1))

    return svg(draw, 3.8, 3.4)


def teacher_ranking(scores: Mapping[str, float], metric: str) -> str:
    def draw(axes: Axes) -> None:
        names = sorted(scores, key=lambda name: -scores[name])
        bars = axes.barh(range(len(names)), [scores[name] for name in names], color=BLUE, tick_label=shortened(names))
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.margins(x=0.1, y=0.02)
        axes.invert_yaxis()
        axes.set_xlabel(f"teacher's best {metric.upper()} on the city's latest samples")

    return svg(draw, 9.2, 0.8 + 0.24 * len(scores))


def cities_drawn(training: TrainingHistory) -> str:
    def draw(axes: Axes) -> None:
        drawn = np.zeros((len(training.cities), len(training.steps)))
        for step, facts in enumerate(training.steps):
            drawn[facts.cities, step] = 1
        shares = np.column_stack([drawn[:, steps].mean(1) for steps in _bins(training)])
        extent = (0, len(training.steps), len(training.cities) - 0.5, -0.5)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none")
        pool = np.array([step.pool for step in training.steps])
        if pool.min() < len(training.cities):
            axes.stairs(pool - 0.5, baseline=None, color=ORANGE, linewidth=2, clip_on=False, label=POOL_LABEL)
            axes.figure.legend(loc="outside upper left", frameon=False)
        axes.set_yticks(range(len(training.cities)), shortened(training.cities))
        axes.set_xlabel("step")
        axes.figure.colorbar(image, label="share of steps")

    return svg(draw, 9.2, 1.2 + 0.24 * len(training.cities))


def request_map(example: Example) -> str:
    return svg(partial(draw_request, example), 9.2, 5)


def draw_request(example: Example, axes: Axes) -> None:
    places, history, best = (np.array(points) for points in (example.places, example.history, example.recommended))
    axes.scatter(places[:, 0], places[:, 1], s=6, color=GREY, label="public places")
    axes.plot(*history.T, color=BLUE, linewidth=0.6, marker="o", markersize=4, label="the made-up visits")
    axes.scatter(history[-1, 0], history[-1, 1], s=45, marker="s", color=BLUE, label="the latest of them")
    axes.scatter(best[:, 0], best[:, 1], s=130, facecolor="none", edgecolor=ORANGE, label="recommended, by rank")
    shown = np.vstack([history, best])
    (x, y), (wide, high) = (shown.max(0) + shown.min(0)) / 2, np.ptp(shown, axis=0)
    half = 0.6 * max(high, wide / 1.5, 0.5)
    axes.set(xlim=(x - 1.6 * half, x + 1.6 * half), ylim=(y - half, y + half), aspect="equal")
    axes.set(xlabel="km east of the centre", ylabel="km north")
    axes.figure.legend(loc="outside right upper", frameon=False, labelspacing=1)

    # Recommended places often lie next door to each other, so their ranks stand in a column at the nearer edge.
    line = {"arrowstyle": "-", "color": ORANGE, "linewidth": 0.5, "alpha": 0.6, "shrinkB": 6}
    for edge, side in zip((0.03, 0.97), np.array_split(best[:, 0].argsort(), 2), strict=True):
        heights = np.linspace(0.1, 0.9, len(side))
        for at, height in zip(side[best[side, 1].argsort()], heights, strict=True):
            axes.annotate(
                str(at + 1),
                best[at],
                (edge, height),
                textcoords="axes fraction",
                arrowprops=line,
                color=ORANGE,
                weight="bold",
                ha="center",
                va="center",
            )
