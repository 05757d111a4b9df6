"""Reads requests. Each one expects an answer, so a bad one is an error and is never dropped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels, floats, where
from chaml_core.data.signal_config import EVENT_SIGNALS, NO_SIGNALS, SignalConfig
from chaml_core.data.zones import find_zone, zone_offsets
from chaml_core.ingest.cleaning.contradictions import check_for_swaps
from chaml_core.ingest.cleaning.ids import screen_ids
from chaml_core.ingest.cleaning.spellings import respell_cities
from chaml_core.ingest.cleaning.times import timed_rows
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.controls import controls_of, find_controls
from chaml_core.ingest.problems import WARNINGS, Problem, describe_bad_row
from chaml_core.ingest.roles import REQUESTS, RoleFinder
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging, open_staging
from chaml_core.ranking.controls import CONTROLS, NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.batch import Request
from chaml_core.serving.matching import KnownPlaces


class RequestFile(NamedTuple):
    requests: list[Request]
    context: pa.Array | None  # each request's context features, if the model reads any
    warnings: list[Problem]
    has_zoneless_times: bool


class _RequestFinder(RoleFinder):
    def assign(self, file: str, columns: Sequence[str]) -> tuple[dict[str, int], list[Problem]]:
        positions, rivals = super().assign(file, columns)
        return positions | find_controls(file, columns, taken=positions.values()), rivals


def read_requests(
    source: Source,
    config: ReadConfig,
    known: KnownPlaces,
    signals: SignalConfig = NO_SIGNALS,
    defaults: Controls = NO_CONTROLS,
) -> RequestFile:
    """Read the requests in their order. Each has its own controls together with the `defaults`."""
    with open_staging(config, SignalConfig(context_features=signals.context_features)) as staging:
        staging.run("requests.create_table")
        control_cells: list[dict[str, Any]] = []
        for file, batch in staging.load([source], _RequestFinder(REQUESTS, config.columns)):
            staging.run("requests.stage", file=file)
            names = [name for name in CONTROLS if name in batch.column_names]
            control_cells += batch.select(names).to_pylist() if names else [{}] * len(batch)
        if not any(file.report.columns for file in staging.files):
            raise ChamlError(f"{staging.files[0].report.name} is empty. It needs request_id, user_id and timestamp.")
        staging.connection.register("known_places", known.table)
        screen_ids(staging, has_model=True, drops_rows=False)
        check_for_swaps(staging)
        respell_cities(staging, known.cities)
        centres = [{"city": city, "lat": lat, "lon": lon} for city, (lat, lon) in known.centres.items()]
        staging.connection.register("centres", pa.Table.from_pylist(centres))
        staging.run("requests.locate", only_city=centres[0]["city"] if len(centres) == 1 else None)
        with timed_rows(staging):
            table = staging.table("requests.judge")

    rows, requests = table.drop_columns(EVENT_SIGNALS).to_pylist(), []
    for row in filter(lambda row: row["problem"], rows):
        cause = describe_bad_row(row["problem"], row["value"], REQUESTS.options)
        raise ChamlError(f"{_subject(staging, row)} has {cause}")
    for row, offset, cells in zip(rows, _stated_offsets(staging, table), control_cells, strict=True):
        if row["city"] is None and len(centres) > 1:
            remedy = "Give a city column, or --city."
            raise ChamlError(f"{_subject(staging, row)} has no city, and the model has several. {remedy}")
        controls = controls_of(cells, f"{_subject(staging, row)}: ").combined_with(defaults) if cells else defaults
        fields = {name: row[name] for name in Request._fields if name in row}
        requests.append(Request(**fields, utc_offset=offset or None, controls=controls))
    for name in signals.context_features if requests else ():
        if not any(name in file.report.signals for file in staging.files):
            staging.note("missing_context", example=name)
    context = table[EVENT_SIGNALS].combine_chunks() if signals.context_features else None
    warnings = [problem for problem in staging.problems if problem.code in WARNINGS]
    return RequestFile(requests, context, warnings, any(row["zoneless"] for row in rows))


def _subject(staging: Staging, row: dict[str, Any]) -> str:
    """Name the request by its line, and by its id unless that gives its user's id away."""
    is_named = row["request_id"] and not (row["user_id"] and row["user_id"] in row["request_id"])
    return f"{staging.at(row['file'], row['line'])}: " + (
        f"request {row['request_id']!r}" if is_named else "the request"
    )


def _stated_offsets(staging: Staging, table: pa.Table) -> list[int]:
    """Return the seconds by which a zone column puts each request ahead of UTC. With 0, its city's zone counts."""
    time_us, offsets = table["time_us"].to_numpy(), np.zeros(len(table), np.int64)
    for text, rows in Labels.from_arrow(table["zone"]).groups():
        offsets[rows] = zone_offsets(find_zone(text) or 0, time_us[rows])
    if len(opposed := where((offsets != 0) & (offsets == -floats(table["local_offset"])))):
        if staging.config.timezone == "local":
            return [0] * len(table)
        (row,) = table.take(opposed[:1]).to_pylist()
        first = staging.at(row["file"], row["line"])
        if not staging.config.timezone and "times" not in staging.config.trust:
            raise staging.refusal("opposed_zone_column", first, len(opposed), row["zone"], zone=row["place_zone"])
        staging.note("opposed_zone_column", first, len(opposed), row["zone"], zone=row["place_zone"])
    return offsets.tolist()
