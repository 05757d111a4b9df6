"""One thing has one id, and a word for no value is none."""

from chaml_core.data.labels import NONE_WORDS
from chaml_core.ingest.staging import Staging

_SAME_SPOT_KM = 0.1


def screen_ids(staging: Staging, has_model: bool = False, drops_rows: bool = True) -> None:
    """Empty the cells that hold a word for no value, and stop for rounded ids.

    With `has_model`, such a word is real if it is an id or a city among `known_places`.
    """
    config = staging.config
    found = staging.run("ids.survey", words=sorted({*NONE_WORDS, "0"}.difference(config.keep_words, [config.city])))
    for role, word, _, first_row in found:
        if word is None and "ids" not in config.trust:
            raise staging.refusal("rounded_id", staging.at(*first_row), role=role)
    words = {word for _, word, _, _ in found if word}
    with_zero = {role for role, word, _, _ in found if word == "0"}
    if with_zero and not (with_zero <= {"user_id", "poi_id"} and _is_zero_odd(staging, with_zero, words, has_model)):
        words.remove("0")
    if words and has_model:
        words -= {word for (word,) in staging.run("ids.known_words", words=list(words))}
    if not words:
        return
    names = ["clear_none_names", "clear_none_details", *(["drop_none_ids", "delete_none_ids"] if drops_rows else [])]
    for name in names:
        staging.run(f"ids.{name}", words=list(words))
    for role, word, rows, first_row in found:
        if word in words and (drops_rows or role == "city"):
            staging.note("none_word", staging.at(*first_row), rows, None if role == "user_id" else word, role=role)


def _is_zero_odd(staging: Staging, roles: set[str], words: set[str], has_model: bool) -> bool:
    """Only a whole log shows that 0 is a program's default. A history may hold a few of the users."""
    return not has_model and staging.run("ids.zero_is_odd", roles=list(roles), words=list(words)) == [(True,)]


def check_spellings(staging: Staging) -> None:
    """Stop for ids whose last digits are lost, and for users in two spellings.

    Users are never joined, since requests and the list of the forgotten name them as they are written.
    """
    if "ids" in staging.config.trust:
        return
    for role, first_row in staging.run("ids.cut_digits"):
        raise staging.refusal("rounded_id", staging.at(*first_row), role=role)
    for pairs, one, other in staging.run("ids.users_in_two_spellings"):
        raise staging.refusal("users_respelled", staging.at(*one), pairs, other=staging.at(*other))


def check_askers(staging: Staging) -> None:
    """One new user may be 7 while an old one is 007. Several such users are spelled otherwise than their visits."""
    ((pairs, first_row),) = staging.run("ids.askers_in_other_spellings")
    if pairs > 1 and "ids" not in staging.config.trust:
        raise staging.refusal("users_respelled", staging.at(*first_row), pairs, other="a request")


def join_place_spellings(staging: Staging, is_adapting: bool) -> None:
    """Needs `spreads`, and keeps it up to date."""
    if "ids" in staging.config.trust:
        return
    if staging.run("ids.place_spellings", km=_SAME_SPOT_KM, is_adapting=is_adapting) != [(0,)]:
        ((count, old, new),) = staging.run("ids.respell_places")
        staging.note("places_respelled", count=count, example=old, kept=new)
