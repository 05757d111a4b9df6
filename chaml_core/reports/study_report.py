"""The files that a study leaves, by name."""

from collections.abc import Sequence

from chaml_core.evaluation.study_results import Results
from chaml_core.reports import study_plots as plots
from chaml_core.reports import study_tables as tables
from chaml_core.reports.pages import render_page
from chaml_core.reports.study_conclusions import conclusions


def study_files(results: Results, notes: Sequence[str]) -> dict[str, str]:
    page = render_page(
        "study.html",
        results=results,
        tables=tables.tables(results),
        conclusions=conclusions(results),
        titles=tables.PART_TITLES,
        notes=notes,
        plots=plots,
    )
    return {
        "report.html": page,
        "table.csv": tables.as_csv(results),
        "table.md": tables.as_markdown(results),
        "table.tex": tables.as_latex(results),
        "results.json": results.model_dump_json(indent=1),
    }
