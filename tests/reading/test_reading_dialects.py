"""Any table, written in any dialect, reads back as it was."""

import csv
import gzip
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from reading.support import HEADER, as_text, read, us

NAMES = {
    "user_id": ["user_id", "User ID", "userid", "UID"],
    "poi_id": ["poi_id", "Venue ID", "location_id", "placeId"],
    "timestamp": ["timestamp", "TimeStamp", "Check-in Time", "datetime"],
    "lat": ["lat", "Latitude"],
    "lon": ["lon", "lng", "LONGITUDE"],
    "city": ["city", "City Name"],
    "category": ["category", "Venue Category"],
}
WESTERN = ["007", "7", "1e5", "O'Fallon", "=1+1", "<b>", "a,b", "a;b", "a|b", 'say "hi"', "a\nb", "a\\b", "Café", "€5"]
TIME_FORMS = [
    lambda moment: moment.isoformat(),
    lambda moment: moment.astimezone(timezone(timedelta(hours=-3.5))).isoformat(),
    lambda moment: str(int(moment.timestamp())),
    lambda moment: str(int(moment.timestamp()) * 1000),
    *(
        lambda moment, form=form: moment.strftime(form)
        for form in [
            "%Y-%m-%d %H:%M:%S",
            "%a %b %d %H:%M:%S +0000 %Y",
            "%d.%m.%Y %H:%M:%S",
            "%d/%m/%Y %H:%M:%S",
            "%m/%d/%Y %I:%M:%S %p",
        ]
    ),
]


def random_events(rng, words):
    # The first date, the 26th, shows whether the day or the month comes first.
    start = datetime(2012, 5, 26, tzinfo=UTC)
    seconds = [0, *rng.sample(range(1, 10**8), rng.randint(1, 30))]
    return [
        {
            **{role: rng.choice(words) for role in ("user_id", "poi_id", "city", "category")},
            "timestamp": start + timedelta(seconds=second),
            "lat": round(rng.uniform(30, 48), rng.randint(0, 8)),
            "lon": round(rng.uniform(-115, -85), rng.randint(0, 8)),
        }
        for second in seconds
    ]


def random_text(rng, events):
    time_form, point = rng.choice(TIME_FORMS), rng.choice(".,")
    forms = {"timestamp": time_form, **dict.fromkeys(["lat", "lon"], lambda value: str(value).replace(".", point))}
    roles = rng.sample([*HEADER, "note"], 8)
    header = [rng.choice(NAMES.get(role, [role])) for role in roles]
    rows = [[forms.get(role, str)(event.get(role, rng.choice(WESTERN))) for role in roles] for event in events]
    rng.shuffle(rows)
    ending = rng.choice(["\n", "\r\n"])
    if rng.random() < 0.2:
        return ending.join(json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows)
    for _ in range(rng.randint(0, 2)):
        rows.insert(rng.randrange(len(rows)), rng.choice([[], [""] * 8]))
    title = rng.choice([[], [["Visits, 2012"], []], [["Export", *[""] * 7]]])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    return as_text([*title, header, *rows], delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator=ending)


@pytest.mark.parametrize("seed", range(24))
def test_random_dialect_reads_back(tmp_path, seed):
    rng = random.Random(seed)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    events = random_events(rng, WESTERN if encoding == "cp1252" else [*WESTERN, "東京", "🍜"])
    path = tmp_path / "events"
    path.write_bytes(rng.choice([bytes, gzip.compress])(random_text(rng, events).encode(encoding)))
    result = read(path, group_cities="never")
    expected = [tuple(us(e[role].isoformat()) if role == "timestamp" else e[role] for role in HEADER) for e in events]
    assert result.events == sorted(expected)
    assert result.report.dropped == {}
