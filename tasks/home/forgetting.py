"""Removes users from a home. Only its cache holds their ids, since none is ever written to a log, a report or a run."""

import math
import secrets
from collections.abc import Callable, Sequence

from filelock import FileLock

from chaml.tasks.home.folder import Home
from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.cache import Cache
from chaml_core.storage.database import connect, statement


def forget_users(home: Home, user_ids: Sequence[str], on_wait: Callable[[], object]) -> tuple[int, int]:
    """Return how many users were forgotten, and how many cached results deleted. It may be repeated.

    The list is written first, so the users stay out of later runs even if the rest is cut short.
    """
    ids = _as_read(user_ids)
    with FileLock(home.create().lock("forget")):
        known = home.forgotten()
        home.set_forgotten((known if known.salt else ForgottenUsers(salt=secrets.token_hex(16))).including(ids))
    with home.idle(on_wait):
        cached_results, _ = Cache(home.cache).discard(math.inf)
    return len(ids), cached_results


def _as_read(user_ids: Sequence[str]) -> set[str]:
    if not all(one == one.encode(errors="replace").decode() for one in user_ids):
        raise ChamlError("A user id is not valid text. Check the terminal's encoding.")
    with connect() as connection:
        connection.execute(statement("ingest/macros"))
        cleaned = "SELECT read_text_of(id) FROM unnest(?::VARCHAR[]) AS given(id)"
        ids = {one for (one,) in connection.execute(cleaned, [list(user_ids)]).fetchall()}
    if None in ids:
        raise ChamlError("A user id is empty.")
    return ids
