"""Recommendations for requests and a history that come as files or DataFrames."""

from collections.abc import Sequence

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.history import read_visits
from chaml_core.ingest.requests import read_requests
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.output import check_output, write_lists
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.serving.batch import RequestBatch, encode_requests
from chaml_core.serving.history import clean_history
from chaml_core.serving.matching import known_places_of
from chaml_core.serving.recommending import check_length, rank_batch
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.urls import Location


def read_tables(
    model: SavedModel,
    history: Sequence[Source],
    requests: Source,
    reading: ReadConfig,
    controls: Controls = NO_CONTROLS,
    forgotten: ForgottenUsers = NOBODY,
) -> RequestBatch:
    """`controls` hold for every request, together with its own. A `forgotten` user is answered as a newcomer."""
    known, signals = known_places_of(model), model.signals
    asked, context, warnings, has_zoneless_times = read_requests(requests, reading, known, signals, controls)
    visits, report = read_visits(history, reading, known, signals, forgotten, [one.user_id for one in asked])
    if has_zoneless_times:
        report.problems = [problem for problem in report.problems if problem.code != "timezone_unused"]
    notes = [*map(str, warnings), *report.notes()]
    return encode_requests(model, asked, clean_history(visits, signals), context, notes)


def recommend_to_file(
    model: SavedModel,
    history: Sequence[str],
    requests: str,
    k: int,
    out: Location,
    reading: ReadConfig,
    controls: Controls,
    details: bool,
    forgotten: ForgottenUsers,
) -> list[str]:
    """Returns what the user should know."""
    check_output(out, [*history, requests, *reading.place_tables], "--out")
    check_length(k)
    lists = rank_batch(read_tables(model, history, requests, reading, controls, forgotten), k, details)
    return [*lists.notes, *write_lists(lists.table, out)]
