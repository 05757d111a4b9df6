"""What a training run records in MLflow."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from mlflow.entities import Dataset, DatasetInput

from chaml.tasks.tracking.runs import TrackedRun
from chaml_core.pipeline.dataset import Dataset as TrainingData
from chaml_core.runtime.config_layers import flatten
from chaml_core.storage.urls import is_url
from chaml_core.transfer.checkpointer import TrainingHistory, Validation
from chaml_core.transfer.teacher import OrderStability

CURVE_POINTS = 200
DATASETS_SHOWN = 20


def log_config(run: TrackedRun, settings: dict[str, Any], **more: object) -> None:
    run.params(flatten(settings) | more)
    run.text("config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


def log_data(run: TrackedRun, dataset: TrainingData) -> None:
    read = dataset.tables.index.model_dump(mode="json", include={"report", "file_digests"})
    run.text("data.json", json.dumps(read | {"plan": dataset.plan.model_dump(mode="json")}, indent=1))
    log_files(run, dataset.tables.index.file_digests)


def log_files(run: TrackedRun, digests: Mapping[str, str]) -> None:
    files = list(digests.items())[:DATASETS_SHOWN]
    datasets = [
        Dataset(
            Path(path).name, digest[:32], path.partition(":")[0] if is_url(path) else "local", json.dumps({"uri": path})
        )
        for path, digest in files
    ]
    run.client.log_inputs(run.id, [DatasetInput(dataset) for dataset in datasets])


def log_curriculum(
    run: TrackedRun, order: Sequence[str], scores: Mapping[str, float], stability: OrderStability | None
) -> None:
    """`scores` is empty when the order needed no teachers."""
    rows = [
        {"city": name} | ({"teacher_score": scores[name], "difficulty": -scores[name]} if scores else {})
        for name in order
    ]
    run.text("curriculum.json", json.dumps(rows, indent=1, ensure_ascii=False))
    if scores:
        run.curves({"curriculum/teacher_score": {position: scores[name] for position, name in enumerate(order, 1)}})
    if stability:
        run.metrics({"curriculum/share_levelled_off": stability.levelled_off / stability.teachers})
    if stability and stability.agreement is not None:
        run.metrics({"curriculum/order_agreement": stability.agreement})
    run.tag("curriculum_order", json.dumps(list(order), ensure_ascii=False)[:5000])


def validation_curves(validations: Sequence[Validation]) -> dict[str, dict[int, float]]:
    return {
        "valid/full/ndcg_at_10": {v.step: v.ndcg for v in validations},
        "valid/full/log_likelihood": {v.step: v.likelihood for v in validations},
    }


def log_training(run: TrackedRun, history: TrainingHistory, total_steps: int) -> None:
    """Log means over windows of steps. Only whole windows are logged, so a resumed run repeats the same points."""
    if history.kept:  # `valid/full/ndcg_at_10` ends on the last step, which may not be the checkpoint that is kept
        run.curves({"valid/full/kept_ndcg_at_10": {len(history.steps): history.kept.ndcg}})
    width = -(-total_steps // CURVE_POINTS)
    windows = {
        min(start + width, total_steps): history.steps[start : start + width] for start in range(0, total_steps, width)
    }
    fields = {
        "loss": "loss",
        "pool": "pool",
        "cities": "position_drawn",
        "users": "users",
        "new_users": "users_replaced",
        "new_cities": "cities_replaced",
    }
    curves: dict[str, dict[int, float]] = {}
    for end, steps in windows.items():
        for field, name in fields.items():
            values = [getattr(step, field) for step in steps if getattr(step, field) is not None]
            if values and end <= len(history.steps):
                curves.setdefault(f"meta/{name}", {})[end] = float(np.hstack(values).mean())
    run.curves(curves | validation_curves(history.validations))
    if history.stopped_early or len(history.steps) >= total_steps:
        run.metrics({"meta/best_step": history.best_step})
        drawn = [
            {"step": number, "pool": step.pool, "cities": [history.cities[city] for city in step.cities]}
            for number, step in enumerate(history.steps, 1)
        ]
        run.text("cities_drawn.json", "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in drawn) + "\n]")
