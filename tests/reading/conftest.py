import pytest

from reading.support import HEADER, ROWS, write


@pytest.fixture
def save(tmp_path):
    """Write text or rows to a scratch file, and return its path."""
    return lambda content, name="events.csv", encoding="utf-8": write(tmp_path / name, content, encoding)


@pytest.fixture
def clean(save):
    return save([HEADER, *ROWS], "clean.csv")
