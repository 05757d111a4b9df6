"""A study's plots: the differences, and the curves of the paper's Figure 3."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from chaml_core.evaluation.study_results import HEADLINE, TARGET, VALID, Results, StudyRow
from chaml_core.reports.pages import BLUE, GREY, ORANGE, svg
from chaml_core.reports.study_tables import PART_TITLES

PART_COLOURS = {VALID: ORANGE, TARGET: BLUE}
MOST_BANDS = 8
LINE_STYLES = ["-", "--", ":", "-."]


def _labels(rows: list[StudyRow]) -> list[str]:
    """A long name loses its middle, because a grid's rows differ at the end."""
    return [row.name if len(row.name) <= 44 else f"{row.name[:16]}…{row.name[-27:]}" for row in rows]


def differences(results: Results) -> str:
    rows = [row for row in results.rows if row.figures]

    def draw(axes: Axes) -> None:
        axes.axvline(0, color=GREY)
        for part, shift in zip(results.parts, (-0.15, 0.15), strict=False):
            colour = PART_COLOURS[part]
            axes.plot([], [], "o-", color=colour, label=f"{PART_TITLES[part]} cities")
            for position, row in enumerate(rows):
                if found := row.figures[part][HEADLINE].difference:
                    axes.plot(found.mean, position + shift, "o", color=colour, markersize=4)
                    if found.low is not None and found.high is not None:
                        axes.hlines(position + shift, found.low, found.high, color=colour)
        axes.set_yticks(range(len(rows)), _labels(rows))
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="NDCG@10 minus the reference's, with its 95% interval")
        axes.figure.legend(loc="outside upper right", ncols=2, frameon=False)

    return svg(draw, 9.2, 1.1 + 0.3 * len(rows))


def _on_common_steps(curves: list[dict[int, float]]) -> tuple[list[int], np.ndarray]:
    """Steps, and [seeds, steps] values. Under `finetune` each seed validates at its own steps, so it interpolates."""
    first = max(map(min, curves))
    steps = sorted({step for curve in curves for step in curve if step >= first})
    return steps, np.array([np.interp(steps, list(curve), list(curve.values())) for curve in curves])


def learning_curves(results: Results) -> str:
    """Figure 3 (a) and (b). The band runs from the lowest seed to the highest."""
    rows = [row for row in results.rows if row.curves]

    def draw(axes: Axes) -> None:
        lines = []
        for index, row in enumerate(rows):
            steps, seeds = _on_common_steps(row.curves)
            colour, style = colormaps["tab10"](index % 10), LINE_STYLES[index // 10 % len(LINE_STYLES)]
            lines += axes.plot(steps, seeds.mean(0), color=colour, marker=".", linestyle=style)
            if len(rows) <= MOST_BANDS:
                axes.fill_between(steps, seeds.min(0), seeds.max(0), color=colour, alpha=0.1, linewidth=0)
        axes.set(xlabel="step", ylabel="NDCG@10 on validation cities")
        axes.figure.legend(lines, _labels(rows), loc="outside right upper", frameon=False)

    return svg(draw, 9.2, max(3.8, 0.5 + 0.2 * len(rows)))


def sweeps(results: Results) -> dict[str, dict[float, StudyRow]]:
    """For each number that alone sets two or more rows apart from the reference: its values, and their rows."""
    reference = next(row for row in results.rows if row.name == results.reference)
    found = {}
    for key in reference.settings:
        rows = [row for row in results.rows if row.settings | {key: ""} == reference.settings | {key: ""}]
        try:
            by_value = {float(row.settings[key]): row for row in rows if row.figures}
        except ValueError:
            continue
        if len(by_value) > 2:
            found[key] = dict(sorted(by_value.items()))
    return found


def sensitivity(results: Results, setting: str, rows: dict[float, StudyRow]) -> str:
    """Figure 3 (c) and (d). The bars are one standard deviation over seeds."""

    def draw(axes: Axes) -> None:
        for part in results.parts:
            figures = [row.figures[part][HEADLINE] for row in rows.values()]
            means, spreads = [figure.mean for figure in figures], [figure.spread or 0 for figure in figures]
            label = f"{PART_TITLES[part]} cities"
            axes.errorbar(range(len(rows)), means, spreads, marker="o", color=PART_COLOURS[part], label=label)
        axes.set_xticks(range(len(rows)), [f"{value:g}" for value in rows])
        axes.set(xlabel=setting, ylabel="NDCG@10")
        axes.figure.legend(loc="outside upper right", ncols=2, frameon=False)

    return svg(draw, 4.6, 3)
