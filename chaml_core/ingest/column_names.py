"""The names that people give to each role's column."""

import re
from functools import lru_cache

from chaml_core.runtime.text import fold

_PLACE = "(poi|venue|place|location|loc|business|spot)"
_PLACES = f"({_PLACE}|store|shop|geo|gps|coordinates|coords){{0,2}}"
_PERSON = "(member|customer|visitor|account|person|client)"
_VISIT = "(checkin|checkedin|visit|visited|event|request|requested|search|query|click)"
_MOMENT = "(timestamp|datetime|time|ts)"
_UNIT = "(s|sec|seconds|ms|millis|us|ns)?"
_LAT = "lat(itude)?"
_LON = "(lon|lng|long|longitude)"

# Patterns over folded names, best first. The role's own name comes before them all.
_LIKELY = {
    "request_id": ["(req|query|search)id"],
    "user_id": [f"uid|{_PERSON}id"],
    "poi_id": [f"{_PLACE}id"],
    "timestamp": [
        f"{_VISIT}?((utc|gmt){_MOMENT}|{_MOMENT}(utc|gmt))",
        f"{_VISIT}?(timestamp|datetime|ts){_UNIT}|{_VISIT}(time|at)|datetaken|(unix|epoch){_MOMENT}?{_UNIT}",
    ],
    "date": [],
    "lat": [_PLACES + _LAT],
    "lon": [_PLACES + _LON],
    "city": [f"{_PLACE}{{0,2}}city(name)?"],
    "category": [f"{_PLACE}?(category|cat)name", f"{_PLACE}?(category|categories|cat)|{_PLACE}theme"],
    "user_lat": [f"(user|{_PERSON}|device)(location)?{_LAT}"],
    "user_lon": [f"(user|{_PERSON}|device)(location)?{_LON}"],
    "timezone": [],
    "name": [],
    "closed": [],
    "open": [],
    "status": [],
    "merged_into": [],
}
# Taken when nothing above is found, and otherwise passed over without remark.
_POSSIBLE = {
    "request_id": ["request", "id"],
    "user_id": [f"user|{_PERSON}", "username|deviceid"],
    "poi_id": [
        "(item|store|shop|merchant|restaurant|gmap)id",
        _PLACE,
        f"{_PLACE}name",
        "fsq(place)?id|gersid|overtureid",
    ],
    "timestamp": [
        f"time{_UNIT}|created(at|time)?|(start|arrival)time",
        f"{_VISIT}?(local{_MOMENT}|{_MOMENT}local)",
        f"{_VISIT}?date",
        "(started|arrived)at",
    ],
    "date": [f"({_VISIT}|local|utc)?date", "day"],
    "city": ["metro(area)?|town", "city(id|code)"],
    "category": [
        # Overture's come before `theme`, since its folders are named theme=places.
        "categoriesprimary",
        "taxonomyprimary",
        "basiccategory",
        "theme",
        f"{_PLACE}type",
        f"{_PLACE}?(category|cat)id",
        "(primary|main)category",
        "(fsq)?category(labels|names)",
        "(fsq)?categoryids",
    ],
    "timezone": ["tz|tzname|timezone(name|id)", "(timezone|tz|utc|gmt)offset(min|mins|minutes|hours|seconds)?"],
    "name": [f"({_PLACE}|store|shop|display|primary)name|namesprimary", "title"],
    "closed": [
        f"(is|{_PLACE})?(permanently)?closed(permanently|flag)?",
        "(date|day)(closed|ofclosure)|(close|closed|closing|closure)(date|at|on|since)",
    ],
    "open": [f"(is|still|{_PLACE})open|(is)?active"],
    "status": [f"(operating|operational|{_PLACE})status"],
    "merged_into": [f"(mergedinto|mergedto|replacedby|supersededby|successor){_PLACE}?(id)?"],
}
ROLES = tuple(_LIKELY)

_PATTERNS = {
    role: [re.compile(pattern) for pattern in [role.replace("_", ""), *_LIKELY[role], *_POSSIBLE.get(role, [])]]
    for role in ROLES
}


@lru_cache(maxsize=4096)
def ranks(name: str) -> dict[str, int]:
    """Return the roles that a column of this name could fill, each with a rank. Lower is better."""
    if len(name) > 80:
        return {}
    if point := re.fullmatch("(lat|lon) of (.+)", name):  # half of a point in one column
        role = f"user_{point[1]}" if re.match(f"user|{_PERSON}|device", fold(point[2])) else point[1]
        return {role: len(_PATTERNS[role])}
    # RecBole adds ':token' or ':float' to a name, and people add a unit in brackets.
    folded = fold(re.sub(r":(token|float)(_seq)?$|(?<=\w)\s*[(\[].*[)\]]$", "", name.strip(), flags=re.IGNORECASE))
    return {
        role: rank
        for role, patterns in _PATTERNS.items()
        for rank, pattern in reversed(list(enumerate(patterns)))
        if pattern.fullmatch(folded)
    }


def is_likely(role: str, rank: int) -> bool:
    return rank <= len(_LIKELY[role])
