"""Environment variables that hold for a while, so that a host process gets its own back."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def default_variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set the variables that are not set, and remove them afterwards. One given as None is only removed."""
    missing = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update({name: value for name, value in missing.items() if value is not None})
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


def torch_variables_removed() -> AbstractContextManager[None]:
    """Remove the variable that PyTorch's compiler sets when the first optimiser imports it."""
    return default_variables({"TORCHINDUCTOR_CACHE_DIR": None})
