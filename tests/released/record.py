"""Record a release in tests/stored/release-NAME, for every later one to be tested against.

Run it once for each release, from this repository's root, with the release checked out in $R:

    PYTHONPATH=$R:$R/.typing:$R/tests:$PWD/tests python tests/released/record.py NAME

The tests find the new folder by themselves. First add what is new in the release to the cases in the record_*.py files.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import chaml.tasks  # noqa: F401 - turns telemetry off


def record(name, scratch):
    # Prefect reads the environment on import.
    from released import record_home, record_http, record_lists, record_surface
    from released.observing import services_in
    from released.support import Release

    release = Release(name)
    release.folder.mkdir()  # fails if it exists: what a release stored is never rewritten

    def write(part, content):
        (release.folder / f"{part}.json").write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

    write("surface", record_surface.surface())
    record_home.write_home(scratch, release.folder / "home.tar.xz")
    # The rest is recorded on an unpacked copy, as the tests will meet it.
    folder = release.unpack(scratch / "copy")
    write("http", record_http.exchanges(folder))
    contents = record_home.contents(folder)
    with services_in(folder) as services:
        write("home", contents | record_home.further_use(services))
        record_lists.write_model(services, release.folder / "model")
    record_lists.write_lists(release.folder)


if __name__ == "__main__":
    for variable in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "CHAML_HOME", "CHAML_MLFLOW_URL"):
        os.environ.pop(variable, None)
    scratch = Path(tempfile.mkdtemp(prefix="chaml-record-")).resolve()
    # MLflow stores the paths of temporary files too, so they must be under the folder that the placeholder replaces.
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    os.environ["PREFECT_HOME"] = str(scratch / "client")
    with chdir(scratch):  # from a checkout, `python -m` would import that checkout's code
        record(sys.argv[1], scratch)
    shutil.rmtree(scratch)
