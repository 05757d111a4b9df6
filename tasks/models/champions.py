"""The line of champions, and what an operator does to it: promoting by hand, and rolling back."""

import getpass
import json
from collections.abc import Sequence
from datetime import UTC, datetime

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from chaml.tasks.home.folder import Home
from chaml.tasks.models import registry
from chaml.tasks.models.folders import ROLLED_BACK_WEIGHTS_TAG, WEIGHTS_TAG
from chaml.tasks.models.registry import CHAMPION_AT_TAG, OUTCOME_TAG, Outcome
from chaml.tasks.tracking.runs import mlflow_errors, open_client
from chaml_core.runtime.errors import ChamlError


def earlier_champions(versions: Sequence[ModelVersion], champion: ModelVersion | None) -> list[ModelVersion]:
    """Latest first, without those that a rollback left. Each version has its own mark, so any may be deleted."""
    marked = [one for one in versions if CHAMPION_AT_TAG in one.tags]
    earlier = [one for one in marked if not (champion and one.version == champion.version)]
    return sorted(earlier, key=lambda one: -int(one.tags[CHAMPION_AT_TAG]))


def rollback_target(
    client: MlflowClient, earlier: Sequence[ModelVersion], champion: ModelVersion | None, other_weights: bool
) -> ModelVersion | None:
    last = champion or next(iter(earlier), None)
    candidates = [one for one in earlier if not (other_weights and last and have_same_weights(one, last))]
    return next((one for one in candidates if registry.is_loadable(client, one)), None)


def have_same_weights(one: ModelVersion, other: ModelVersion) -> bool:
    return WEIGHTS_TAG in one.tags and one.tags[WEIGHTS_TAG] == other.tags.get(WEIGHTS_TAG)


@mlflow_errors()
def roll_back(home: Home, name: str, other_weights: bool = False) -> tuple[ModelVersion | None, ModelVersion]:
    """Returns the champion that was, unless it is deleted, and the one that is."""
    client = open_client(home)
    with FileLock(home.lock("registry")):
        champion = registry.champion_of(client, name)
        earlier = earlier_champions(registry.versions_of(client, name), champion)
        if champion is None and not earlier:
            raise ChamlError(f"The model {name!r} has no champion in this registry. Check --home and the name.")
        target = rollback_target(client, earlier, champion, other_weights)
        if target is None:
            raise ChamlError(
                f"No earlier champion of {name!r}{' with other weights' if other_weights else ''} is left that loads: "
                "there is none to go back to. `chaml promote VERSION` makes any version champion."
            )
        passed = earlier[: [one.version for one in earlier].index(target.version)]
        # The alias moves last, so that the same command finishes a rollback that was cut short.
        for version in [champion, *passed] if champion else passed:
            _record(client, version, Outcome.ROLLED_BACK, None)
            if CHAMPION_AT_TAG in version.tags:
                client.delete_model_version_tag(name, version.version, CHAMPION_AT_TAG)
            if WEIGHTS_TAG in version.tags and not have_same_weights(version, target):
                given_up = ROLLED_BACK_WEIGHTS_TAG + version.tags[WEIGHTS_TAG]
                client.set_registered_model_tag(name, given_up, version.version)
        _accept_weights(client, target)
        registry.promote(client, target, None)
    return champion, target


@mlflow_errors()
def promote_by_hand(home: Home, name: str, number: int, reason: str | None) -> ModelVersion | None:
    """Returns the champion that was. If that is this version, nothing changes."""
    client = open_client(home)
    with FileLock(home.lock("registry")):
        version = registry.version_at(client, f"models:/{name}/{number}")
        with registry.downloaded(client, version):  # it must load
            champion = registry.champion_of(client, name)
        if champion and champion.version == version.version:
            return champion
        _accept_weights(client, version)
        would_drop = json.loads(version.tags.get(registry.WOULD_DROP_TAG, "{}"))
        registry.set_dropped_cities(client, name, registry.dropped_cities(client, name) | would_drop)
        registry.promote(client, version, champion)
        _record(client, version, Outcome.PROMOTED_BY_HAND, reason)
    return champion


def _record(client: MlflowClient, version: ModelVersion, outcome: Outcome, reason: str | None) -> None:
    """Say at the top of the version's page what was done to it, by whom, when and why."""
    who, when = _user_name(), datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    tags = {OUTCOME_TAG: outcome.value}
    if outcome == Outcome.PROMOTED_BY_HAND:
        tags |= {"chaml.promoted_by": who, "chaml.promoted_at": when, "chaml.reason": reason or ""}
    for key, value in tags.items():
        client.set_model_version_tag(version.name, version.version, key, value)
    record = f"{outcome.capitalize()}, by {who} on {when}" + (f": {reason}" if reason else ".")
    page = f"{record}\n\n{version.description or ''}".strip()
    client.update_model_version(version.name, version.version, page[:5000])


def _accept_weights(client: MlflowClient, version: ModelVersion) -> None:
    tag = ROLLED_BACK_WEIGHTS_TAG + version.tags.get(WEIGHTS_TAG, "")
    if tag in client.get_registered_model(version.name).tags:
        client.delete_registered_model_tag(version.name, tag)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
