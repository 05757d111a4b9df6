"""An evaluation's requests for another recommender to answer, and the ranks of the answers in its lists."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.signal_config import EVENT_SIGNALS, SignalConfig
from chaml_core.evaluation.ranks import DISCOVERY, CityRanks
from chaml_core.evaluation.traffic import KNOWN, NEWCOMERS


def rival_column(name: str) -> str:
    """Apart from every method's, whatever the user calls it."""
    return f"lists: {name}"


def _asked(ranks: CityRanks) -> dict[str, pd.DataFrame]:
    return {KNOWN: ranks.requests, NEWCOMERS: ranks.newcomers, DISCOVERY: ranks.requests[~ranks.requests["is_revisit"]]}


def _request_ids(city: str, kind: str, events: pa.Table, rows: np.ndarray) -> list[str]:
    """The same in every run on these events. They give away nothing of the answer."""
    moments = events.select(["user_id", "time_us"]).take(rows).to_pandas()
    moments["repeat"] = moments.groupby(["user_id", "time_us"]).cumcount()
    keys = (repr((city, kind, str(user), int(time), int(repeat))) for user, time, repeat in moments.to_numpy())
    return [f"r{hashlib.blake2b(key.encode(), digest_size=8).hexdigest()}" for key in keys]


def exported_requests(ranks: CityRanks, events: pa.Table, signals: SignalConfig) -> pa.Table:
    """With the columns that `chaml recommend` reads, and no answer."""
    city, parts = ranks.facts.name, []
    for kind, table in _asked(ranks).items():
        rows = table["row"].to_numpy()
        asked = events.take(rows)
        moments = np.datetime_as_string(asked["time_us"].to_numpy().astype("datetime64[us]"), timezone="UTC")
        columns = {
            "request_id": pa.array(_request_ids(city, kind, events, rows), pa.string()),
            "traffic": pa.repeat(kind, len(rows)),
            "city": pa.repeat(city, len(rows)),
            "user_id": asked["user_id"],
            "timestamp": pa.array(moments.tolist(), pa.string()),
            "user_lat": asked["user_lat"],
            "user_lon": asked["user_lon"],
            "new_only": pa.repeat(kind == DISCOVERY, len(rows)),
        }
        for index, name in enumerate(signals.context_features):
            cells = pc.list_element(asked[EVENT_SIGNALS], index)
            number, label = pc.struct_field(cells, "number").cast(pa.string()), pc.struct_field(cells, "label")
            columns.setdefault(name, pc.coalesce(label, number))
        parts.append(pa.table(columns))
    return pa.concat_tables(parts)


def with_lists(ranks: CityRanks, events: pa.Table, lists: Mapping[str, pd.Series]) -> CityRanks:
    """Add the ranks in each of `lists`, which are indexed by request and place. A missing answer is a miss."""
    tables = {KNOWN: ranks.requests.copy(), NEWCOMERS: ranks.newcomers.copy()}
    for kind, asked in _asked(ranks).items():
        rows, protocol = asked["row"].to_numpy(), DISCOVERY if kind == DISCOVERY else "full"
        answers = [_request_ids(ranks.facts.name, kind, events, rows), events["poi_id"].take(rows).to_pylist()]
        for name, rank in lists.items():
            found = rank.reindex(pd.MultiIndex.from_arrays(answers)).fillna(np.inf).set_axis(asked.index)
            tables.get(kind, tables[KNOWN])[f"{rival_column(name)}/{protocol}"] = found
    return replace(ranks, requests=tables[KNOWN], newcomers=tables[NEWCOMERS])
