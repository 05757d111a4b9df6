"""The first stage: the user's files become each city's events and listed places."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from pydantic import BaseModel

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.profile import DataProfile, place_points, profile_events
from chaml_core.data.samples import NO_HISTORY, city_histories, listed_cities, listed_places
from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.formats.opening import fresh_key
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.sources import Source, shown_digests, source_digests
from chaml_core.pipeline.stage import Runner, Stage
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.database import connect
from chaml_core.storage.digests import digest_of
from chaml_core.storage.files import file_digest
from chaml_core.storage.urls import location

_INDEX, _PLACES = "tables.json", "places.parquet"
_NO_EVENTS, _NO_LISTED = "no-events.parquet", "no-listed.parquet"
_MEASURED = pa.schema({"user_id": pa.string(), "poi_id": pa.string(), "time_us": pa.int64(), "city": pa.string()})


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    """One file as it is. `read_table` would take a folder named `a=b` for a partition."""
    return pq.ParquetFile(path).read(columns)


class TablesIndex(BaseModel):
    """What was read. A city's name is the user's text, so `events` and `listed` map it to a file."""

    report: ReadReport
    profile: DataProfile
    file_digests: dict[str, str]
    events: dict[str, str]
    listed: dict[str, str]


@dataclass(frozen=True)
class CachedFile:
    path: Path
    cache_key: str  # its digest

    def read(self) -> pa.Table:
        return read_parquet(self.path)


@dataclass(frozen=True)
class EventTables:
    entry: Entry

    @cached_property
    def index(self) -> TablesIndex:
        return TablesIndex.model_validate_json((self.entry.folder / _INDEX).read_bytes())

    @cached_property
    def cities(self) -> list[str]:
        """Those with events or listed places."""
        return sorted(self.index.events.keys() | self.index.listed.keys())

    @property
    def cache_key(self) -> str:
        """Of the rows, whatever the files' names, formats and order."""
        return digest_of({city: self.digest_of_city(city) for city in self.cities})

    def digest_of_city(self, city: str) -> str:
        return digest_of(self.events(city), self.listed(city))

    def events(self, city: str) -> CachedFile:
        """The rows of `sql/samples/histories.sql`."""
        return self._file(self.index.events.get(city, _NO_EVENTS))

    def listed(self, city: str) -> CachedFile:
        return self._file(self.index.listed.get(city, _NO_LISTED))

    def place_points(self) -> pa.Table:
        return self._file(_PLACES).read()

    @contextmanager
    def connected(self, cities: Iterable[str] | None = None) -> Iterator[DuckDBPyConnection]:
        """A database with the table events(user_id, poi_id, time_us, city), of `cities` or of all."""

        def batches() -> Iterator[pa.RecordBatch]:
            for city in self.cities if cities is None else cities:
                rows = read_parquet(self.events(city).path, _MEASURED.names[:-1])
                yield from rows.append_column("city", pa.repeat(city, len(rows))).cast(_MEASURED).to_batches()

        with connect() as connection:
            connection.from_arrow(pa.RecordBatchReader.from_batches(_MEASURED, batches())).create("events")
            yield connection

    def _file(self, name: str) -> CachedFile:
        return CachedFile(self.entry.folder / name, self.entry.files[name])


@dataclass(frozen=True)
class ReadEvents(Stage):
    kind = "events"
    title = "read events"

    events: Sequence[Source] = field(compare=False)
    file_digests: dict[str, str]
    left_out: list[str]  # the report names them
    fresh: str | None  # set for inputs that have no digest, which are read afresh each time
    reading: ReadConfig
    forgotten: ForgottenUsers
    signals: SignalConfig
    known_places: pa.Table | None = field(default=None, compare=False)
    known_digest: str | None = None
    day: date | None = None  # set only for files with future rows, whose day may come

    def build(self, folder: Path) -> None:
        def written(table: pa.Table, name: str) -> str:
            pq.write_table(table, folder / name)
            return name

        with read_events(self.events, self.reading, self.known_places, self.forgotten, self.signals) as log:
            connection = log.connection
            events = {
                city: written(histories, f"events-{number}.parquet")
                for number, (city, histories) in enumerate(city_histories(connection))
            }
            listed = {
                city: written(listed_places(connection, city), f"listed-{number}.parquet")
                for number, city in enumerate(listed_cities(connection))
            }
            written(NO_HISTORY, _NO_EVENTS)
            written(listed_places(connection, ""), _NO_LISTED)
            written(place_points(connection), _PLACES)
            profile = profile_events(connection)
        if any(file_digest(location(path)) != digest for path, digest in self.file_digests.items()):
            raise ChamlError("An input file changed while it was being read. Run again once it is complete.")
        digests = shown_digests(self.file_digests, self.reading.columns.get("user_id", ""))
        index = TablesIndex(report=log.report, profile=profile, file_digests=digests, events=events, listed=listed)
        (folder / _INDEX).write_text(index.model_dump_json(), encoding="utf-8")

    def run(self, cache: Cache) -> Entry:
        entry = super().run(cache)
        if entry.reused and not self.day and EventTables(entry).index.report.dropped.get("future_time"):
            return replace(self, day=datetime.now(UTC).date()).run(cache)
        if entry.reused and self.reading.rejects:
            with read_events(self.events, self.reading, self.known_places, self.forgotten, self.signals):
                pass  # writes the rejects, which are outside the cache
        return entry


def _digest_of_places(places: pa.Table) -> str:
    """Of all that reading takes from a model's places, in any order."""
    rows = places.select(["city", "poi_id", "lat", "lon", "category"]).to_pandas()
    return f"{pd.util.hash_pandas_object(rows, index=False).sum():x}"


def read_event_tables(
    runner: Runner,
    events: Sequence[Source],
    reading: ReadConfig,
    forgotten: ForgottenUsers = NOBODY,
    signals: SignalConfig = NO_SIGNALS,
    known_places: pa.Table | None = None,
) -> EventTables:
    """Cities keep the names that they have among `known_places`, which are the champion's."""
    sources = [*events, *reading.place_tables]
    digests, left_out = source_digests(sources, reading.rejects)
    known = None if known_places is None else _digest_of_places(known_places)
    stage = ReadEvents(events, digests, left_out, fresh_key(sources), reading, forgotten, signals, known_places, known)
    return EventTables(runner.run(stage))
