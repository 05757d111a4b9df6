"""Common knowledge of the kinds of places, which a category's English name may tell before anybody has visited."""

import re
from functools import lru_cache
from typing import NamedTuple


class Kind(NamedTuple):
    peaks: tuple[float, float]  # the local hours at which it is wanted most
    hours: float  # how far the demand spreads around a peak
    weekend: float  # this and the next two are logarithms of factors
    loyalty: float
    travellers: float
    words: str


# The first kind whose words fit counts, so a coffee shop is no shop.
KINDS = {
    "home": Kind((20, 23), 2.5, 0.2, 0.9, 0, r"^home(?! [a-z/])|residential|apartment"),
    "airport": Kind((7, 17), 4, -0.2, 0, 0, r"^(airport|aerodrome)s?(?! [a-z])"),
    "airport gate": Kind((7, 17), 4, -0.2, 0, 0, r"airport|plane|terminal"),
    "station": Kind(
        (8, 17.5), 1.5, -0.8, 0.7, 0.3, r"(?<!gas )(?<!fuel )station|subway|metro|train|bus|tram|ferry|rail"
    ),
    "office": Kind((8.5, 12.5), 1.5, -2.2, 1, -0.3, r"(?<!post )office|coworking|school|college|university|startup"),
    "hotel": Kind((16, 22), 3, 0, 0.3, 1.8, r"hotel|hostel|motel|resort"),
    "gym": Kind((7, 18), 1.7, -0.4, 1.1, -1.5, r"gym|fitness|yoga|pool"),
    "cafe": Kind((8.5, 14), 2, 0, 0.5, -0.2, r"caf[eé]|coffee|bakery|bagel|breakfast|donut|tea"),
    "grocery": Kind((12, 18), 2.5, 0.3, 0.3, -1.2, r"grocery|supermarket|convenience|pharmacy|drugstore"),
    "fast food": Kind((12.3, 12.8), 1.2, -0.4, -0.2, -0.1, r"fast food|sandwich|deli|salad|burger|food (court|truck)"),
    "restaurant": Kind((13, 19.3), 1.4, 0.3, -0.6, 0.2, r"restaurant|pizza|sushi|steakhouse|diner|noodle|^food"),
    "bar": Kind((19, 22.5), 2, 0.6, -0.1, 0.1, r"bar|pub|nightclub|nightlife|lounge|brewery"),
    "shop": Kind((13, 17), 2.3, 0.6, -0.5, -0.2, r"shop|store|mall|market|bookstore"),
    "park": Kind((11, 16), 3, 0.7, -0.2, 0.4, r"park|beach|garden|playground|trail|plaza"),
    "museum": Kind((11.5, 15), 2.2, 0.6, -1.3, 1.3, r"museum|monument|landmark|gallery|zoo|historic|attraction"),
    "theatre": Kind((14, 19.5), 1.5, 0.5, -0.5, 0.3, r"theat(er|re)|cinema|stadium|arena|concert|music venue"),
}
_PATTERNS = [re.compile(rf"\b(?:{kind.words})s?\b") for kind in KINDS.values()]


@lru_cache(maxsize=2**14)
def kind_of(category: str) -> int:
    """Return the position in KINDS, from 1, of the finest level of the category that tells one; 0 if none does."""
    for level in reversed(re.split("[:>]", category.casefold().replace("_", " "))):
        for number, pattern in enumerate(_PATTERNS, 1):
            if pattern.search(level.strip()):
                return number
    return 0
