"""One self-contained HTML page about a run."""

from collections.abc import Mapping, Sequence

import jinja2

from chaml_core.evaluation.example import Example
from chaml_core.evaluation.summary import Summary
from chaml_core.pipeline.config import TrainConfig, flatten
from chaml_core.reports import training_plots as plots
from chaml_core.reports.results_table import result_rows
from chaml_core.transfer.meta_state import MetaRecord


def render_page(template: str, **values: object) -> str:
    """`template` is a path within `chaml_core`."""
    loader = jinja2.PackageLoader("chaml_core.reports", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(**values)


def render_report(
    config: TrainConfig,
    summary: Summary | None,
    record: MetaRecord,
    teacher_scores: Mapping[str, float],
    example: Example | None,
    notes: Sequence[str],
) -> str:
    """`summary` and `example` are None when no target city has a held-out request."""
    return render_page(
        "training.html",
        config=config,
        settings=flatten(config.model_dump(mode="json")),
        summary=summary,
        rows=summary and result_rows(summary),
        record=record,
        teacher_scores=teacher_scores,
        example=example,
        notes=notes,
        plots=plots,
    )
