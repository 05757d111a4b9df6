"""What a study or a search hands back, and where."""

import tempfile
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted
from chaml_core.storage.remote_folders import check_writable
from chaml_core.storage.urls import Location, Url, absolute_location


class StudyResult(BaseModel):
    results: dict[str, Any] = Field(repr=False)  # as in results.json
    text: str = Field(repr=False)
    main_file: Path  # the report, or the best config
    run_id: str
    failed_runs: int = 0


class IncompleteStudyError(ChamlError):
    """Some runs failed. The report holds the others."""

    def __init__(self, result: StudyResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        failed = counted(self.result.failed_runs, "run")
        return f"{failed} failed. The report holds the rest, and the same command tries only the failed ones again."


def prepare_folder(out: str | None) -> Location | None:
    """Find out now, and not after the last run, that the results cannot be written."""
    if not out:
        return None
    folder = absolute_location(out)
    if isinstance(folder, Url):
        check_writable(folder)
        return folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ChamlError(f"The results cannot be written to the folder {folder}: {error.strerror}.") from None
    return folder
