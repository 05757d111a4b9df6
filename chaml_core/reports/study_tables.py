"""A study's results as tables: for the terminal, CSV, Markdown and LaTeX."""

from dataclasses import dataclass

import pandas as pd

from chaml_core.evaluation.study_results import HEADLINE, SAMPLED, TARGET, TRAFFIC, VALID, Estimate, Results, StudyRow
from chaml_core.evaluation.traffic import TITLES
from chaml_core.reports.results_table import COLUMNS
from chaml_core.reports.study_conclusions import conclusions
from chaml_core.reports.tables import latex_table, markdown_table, markdown_text, text_table
from chaml_core.runtime.text import counted, printable

PART_TITLES = {VALID: "Validation", TARGET: "Target"}


@dataclass(frozen=True)
class StudyTable:
    title: str
    headings: list[str]
    cells: list[list[str]]


def _mean(figure: Estimate) -> str:
    return f"{figure.mean:.4f}" + ("" if figure.spread is None else f" ± {figure.spread:.4f}")


def _difference(figure: Estimate) -> str:
    if (found := figure.difference) is None:
        return ""
    interval = "" if found.low is None else f" ({found.low:+.4f}, {found.high:+.4f})"
    return f"{found.mean:+.4f}{interval} {figure.verdict}" + (" over users alone" if figure.over_users_alone else "")


def tables(results: Results) -> list[StudyTable]:
    """The headline table, then the paper's metrics for each part, then the other kinds of traffic."""

    def name(row: StudyRow) -> str:
        missing = row in results.rows and row.seeds != results.seeds
        return row.name + (f" ({len(row.seeds)} of {counted(len(results.seeds), 'seed')})" if missing else "")

    def headline(row: StudyRow) -> list[str]:
        cells = [name(row)]
        for figures in row.figures.values():
            is_reference = row.name == results.reference
            cells += [_mean(figures[HEADLINE]), "reference" if is_reference else _difference(figures[HEADLINE])]
        return [*cells, "" if row.seconds is None else f"{row.seconds:.1f}"]

    rows = [row for row in results.rows + results.rules if row.figures]
    headings = [heading for part in results.parts for heading in (PART_TITLES[part], "Difference (95% interval)")]
    sampled = [
        StudyTable(
            f"{PART_TITLES[part]} cities, among 1 + 100",
            ["Row", *(COLUMNS[metric.split("/")[1]] for metric in SAMPLED)],
            [[name(row), *(_mean(row.figures[part][metric]) for metric in SAMPLED)] for row in rows],
        )
        for part in reversed(results.parts)
    ]
    trained = [row for row in results.rows if row.figures]

    def by_traffic(part: str) -> StudyTable:
        kinds = {
            title: key for kind, title in TITLES.items() if (key := TRAFFIC.format(kind)) in trained[0].figures[part]
        }
        cells = [
            [name(row), *(show(row.figures[part][key]) for key in kinds.values() for show in (_mean, _difference))]
            for row in trained
        ]
        columns = [heading for title in kinds for heading in (title, "Difference")]
        return StudyTable(f"{PART_TITLES[part]} cities, NDCG@10 by kind of traffic", ["Row", *columns], cells)

    title = f"NDCG@10 on the whole catalogue, against {results.reference}"
    return [
        StudyTable(title, ["Row", *headings, "Seconds"], [headline(row) for row in rows]),
        *sampled,
        *map(by_traffic, reversed(results.parts)),
    ]


def as_text(results: Results) -> str:
    table = tables(results)[0]
    lines = map(printable, conclusions(results))
    return "\n".join([printable(table.title), "", text_table(table.headings, table.cells), "", *lines])


def as_markdown(results: Results) -> str:
    blocks = [f"**{markdown_text(t.title)}**\n\n{markdown_table(t.headings, t.cells)}" for t in tables(results)]
    return "\n\n".join([*map(markdown_text, conclusions(results)), *blocks]) + "\n"


def as_latex(results: Results) -> str:
    blocks = [latex_table(table.title, table.headings, table.cells) for table in tables(results)]
    return "\n".join([r"% Needs \usepackage{booktabs}.", *blocks])


def as_csv(results: Results) -> str:
    """A line for each row, part and metric, unrounded."""
    records = [
        {
            "row": "'" + row.name if row.name[0] in "=+-@" else row.name,  # or a spreadsheet runs it as a formula
            "cities": part,
            "metric": metric,
            "seeds": len(row.seeds),
            "mean": figure.mean,
            "spread": figure.spread,
            "difference": figure.difference and figure.difference.mean,
            "low": figure.difference and figure.difference.low,
            "high": figure.difference and figure.difference.high,
            "verdict": figure.verdict,
            "seconds": row.seconds,
        }
        for row in results.rows + results.rules
        for part, figures in row.figures.items()
        for metric, figure in figures.items()
    ]
    return pd.DataFrame(records).to_csv(index=False, lineterminator="\n")
