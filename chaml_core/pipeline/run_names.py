"""Names a run by how its settings differ from the nearest recipe."""

from chaml_core.pipeline.config import RECIPES, TrainConfig, make_config
from chaml_core.runtime.config_layers import flatten

# These are the same from one run of an installation to the next, and would bury what differs.
_OF_THE_INSTALLATION = ("reading.", "roles.", "gate.", "dask.", "label")


def changed_settings(config: TrainConfig) -> list[str]:
    """As `--set` takes them, the curriculum's first, since a long name is cut at its end."""
    own = flatten(config.as_json())

    def changes_from(recipe: str) -> list[str]:
        usual = flatten(make_config({"recipe": recipe}).model_dump(mode="json"))
        keys = [key for key in own if own[key] != usual.get(key) and not key.startswith(_OF_THE_INSTALLATION)]
        keys.sort(key=lambda key: not key.startswith("curriculum."))
        return [f"{key}={own[key]}" for key in keys] + ([] if recipe == "default" else [f"recipe={recipe}"])

    return min(map(changes_from, RECIPES), key=len)


def run_name(config: TrainConfig) -> str:
    changes = [change.removeprefix("curriculum.") for change in changed_settings(config)]
    return (", ".join(changes) or "default settings") + (f" ({config.label})" if config.label else "")
