"""The base of every section of the settings, and of every part that reads some."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `known`, or lists them when none is near."""
    names = sorted(known)
    by_folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return "Choose from: " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else ".")


def form_layout(first: Sequence[str] = (), last: Sequence[str] = ()) -> Callable[[dict[str, Any]], None]:
    """Orders a schema's fields for the Prefect form, and titles each section by its key and not its class."""

    def lay_out(schema: dict[str, Any]) -> None:
        fields = schema["properties"]
        order = [*first, *(key for key in fields if key not in (*first, *last)), *last]
        schema["properties"] = {
            key: {"title": key.replace("_", " ").capitalize()} | fields[key] | {"position": position}
            for position, key in enumerate(order)
        }

    return lay_out


class Settings(BaseModel):
    """Frozen and strict, so one object can be the file, the Prefect form, the cache key and MLflow's parameters."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        json_schema_extra=form_layout(),
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown setting {key!r}. {suggestion(str(key), cls.model_fields)}")
        return values


class Part(BaseModel):
    """A step of training with the settings that it reads, as fields named after those settings.

    It is given no others, and its fields are its cache key, so no setting can change a result unnoticed.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls.model_validate({name: settings[name] for name in cls.model_fields if name in settings})
