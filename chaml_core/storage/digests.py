"""Digests of settings, parts and code, from which cache keys are made."""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from chaml_core.storage.files import file_digest

LIBRARIES = ["duckdb", "numpy", "pyarrow", "pyproj", "scipy", "shapely", "torch", "tzdata", "tzfpy"]
SOURCE_SUFFIXES = ".py", ".sql", ".html"


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(_identity(values), sort_keys=True).encode()).hexdigest()


def _identity(value: Any) -> Any:
    """An object is its `cache_key` if it has one, and else its class and fields. A plug-in's class is also its code."""
    if isinstance(value, type):
        package = value.__module__.partition(".")[0]
        return [value.__qualname__, "" if package == "chaml_core" else source_digest(package)]
    if hasattr(value, "cache_key"):
        return _identity(value.cache_key)
    if isinstance(value, BaseModel):
        fields = [name for name, field in type(value).model_fields.items() if not field.exclude]
    elif dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.compare]
    elif isinstance(value, Mapping):
        return {str(key): _identity(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    else:
        return to_jsonable_python(value)
    return [_identity(type(value)), {name: _identity(getattr(value, name)) for name in fields}]


@cache
def source_digest(package: str) -> str:
    """Of a package's or a module's source files."""
    module = sys.modules.get(package) or import_module(package)
    folders = [Path(folder) for folder in getattr(module, "__path__", [])]
    paths = [path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in SOURCE_SUFFIXES]
    if not folders and getattr(module, "__file__", None):
        paths = [Path(str(module.__file__))]
    return digest_of([file_digest(path) for path in paths])


@cache
def code_digest() -> str:
    return digest_of(source_digest("chaml_core"), source_digest("chaml.sql"), [version(name) for name in LIBRARIES])
