"""One self-contained HTML page about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from chaml_core.evaluation.calibration import Reliability
from chaml_core.evaluation.example import Example
from chaml_core.evaluation.summary import Summary
from chaml_core.models.rules import NEWCOMER_RULES, RULES
from chaml_core.reports import training_plots as plots
from chaml_core.reports.pages import render_page
from chaml_core.reports.results_table import result_rows, sample_note, traffic_rows
from chaml_core.runtime.config_layers import flatten
from chaml_core.transfer.checkpointer import TrainingHistory
from chaml_core.transfer.teacher import OrderStability


@dataclass(frozen=True)
class AboutRun:
    name: str
    began: datetime
    verdict: str  # names the version


def render_report(
    about: AboutRun,
    settings: Mapping[str, Any],
    summary: Summary | None,
    training: TrainingHistory,
    teacher_scores: Mapping[str, float],
    order_stability: OrderStability | None,
    example: Example | None,
    reliability: Reliability | None,
    notes: Sequence[str],
) -> str:
    """`summary` and `example` are None when no target city has a held-out request."""
    return render_page(
        "training.html",
        about=about,
        rules={name: rule.__doc__ for name, rule in (RULES | NEWCOMER_RULES).items()},
        config=settings,
        settings=flatten(settings),
        summary=summary,
        rows=summary and result_rows(summary),
        traffic=summary and traffic_rows(summary),
        sample_note=summary and sample_note(summary),
        training=training,
        teacher_scores=teacher_scores,
        order_stability=order_stability,
        example=example,
        reliability=reliability,
        notes=notes,
        plots=plots,
    )
