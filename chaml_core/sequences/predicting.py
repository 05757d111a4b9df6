"""A saved model's likeliest next labels for new sequences."""

import numpy as np
import pyarrow as pa
import torch

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.output import check_output, write_lists
from chaml_core.runtime.cores import one_thread
from chaml_core.sequences.predictors import predictions, ranked
from chaml_core.sequences.rows import TextRows, placeholder_notes, read_rows, unseen_notes
from chaml_core.sequences.saved import SequenceModel
from chaml_core.storage.urls import Location


@one_thread()
def predict(
    model: SequenceModel, source: Source, k: int, reading: ReadConfig, forgotten: ForgottenUsers = NOBODY
) -> tuple[pa.Table, list[str]]:
    """Return the `k` likeliest labels after each user's last row, with their probabilities, and notes for the user."""
    config, vocabulary = model.config, model.vocabulary
    log = read_rows(source, config.columns, reading, forgotten, with_target=False)
    text = TextRows.of(log.table, config)
    rows, last = vocabulary.encode(text), torch.from_numpy(np.flatnonzero(np.diff(text.start, append=-1)))
    lists = [ranked(part, k) for part in predictions(model.predictor(), rows, last + 1, config.targets.history)]
    labels, probabilities = (torch.cat(parts).numpy() for parts in zip(*lists, strict=True))
    table = {
        "user_id": text.user.take(last.numpy().repeat(labels.shape[1])),
        "rank": np.tile(np.arange(1, labels.shape[1] + 1), len(last)),
        "label": pa.array(vocabulary.labels).take(labels.ravel()),
        "probability": probabilities.ravel().astype(np.float32),
    }
    unseen = unseen_notes(rows, last, vocabulary, config.columns.item, "users' last rows")
    return pa.table(table), [*log.notes, *(placeholder_notes(text, config.columns.item, vocabulary.items) or unseen)]


def predict_to_file(
    model: SequenceModel, file: str, k: int, out: Location, reading: ReadConfig, forgotten: ForgottenUsers
) -> list[str]:
    """Write what `predict` gives to `out`, and return the notes for the user."""
    check_output(out, [file], "--out")
    table, notes = predict(model, file, k, reading, forgotten)
    return [*notes, *write_lists(table, out)]
