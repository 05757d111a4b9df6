"""The homes that releases wrote."""

import tarfile
from pathlib import Path

STORED = Path(__file__).parent


def unpacked(release, folder):
    """`folder` gets `home`, which still has the paths of where it was written, and the files that its runs read."""
    with tarfile.open(STORED / f"release-{release}" / "home.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
