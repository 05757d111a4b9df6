"""Names a run by how its settings differ from the nearest recipe."""

from chaml_core.pipeline.config import RECIPES, TrainConfig, make_config
from chaml_core.runtime.config_layers import flatten

# These are the same from one run of an installation to the next, and would bury what differs.
_OF_THE_INSTALLATION = ("reading.", "roles.", "gate.", "dask.", "label")


def changed_settings(config: TrainConfig) -> dict[str, str]:
    """Return their keys and values. The curriculum's come first, since a long name is cut at its end."""
    own = flatten(config.as_json())

    def changes_from(recipe: str) -> dict[str, str]:
        usual = flatten(make_config({"recipe": recipe}).model_dump(mode="json"))
        keys = [key for key in own if own[key] != usual.get(key) and not key.startswith(_OF_THE_INSTALLATION)]
        keys.sort(key=lambda key: not key.startswith("curriculum."))
        return {key: own[key] for key in keys} | ({} if recipe == "default" else {"recipe": recipe})

    return min(map(changes_from, RECIPES), key=len)


def run_name(config: TrainConfig) -> str:
    changes = [f"{key.removeprefix('curriculum.')}={value}" for key, value in changed_settings(config).items()]
    return (", ".join(changes) or "default settings") + (f" ({config.label})" if config.label else "")
