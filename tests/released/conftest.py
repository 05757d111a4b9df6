import pytest

pytest.register_assert_rewrite("released.support")

from released.support import RELEASES  # noqa: E402


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def folder(release, tmp_path_factory):
    """The release's home folder, and the files beside it. Each test file has its own copy."""
    return release.unpack(tmp_path_factory.mktemp("released"))
