"""Environment variables that hold for a while, so that a host process gets its own back."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def default_variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set those that are not set, and remove them afterwards. None only removes what the block may set."""
    missing = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update({name: value for name, value in missing.items() if value is not None})
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


def torch_variables_removed() -> AbstractContextManager[None]:
    """PyTorch's first optimiser imports its compiler, which records a folder in the environment."""
    return default_variables({"TORCHINDUCTOR_CACHE_DIR": None})
