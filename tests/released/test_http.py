"""The requests that a release's server answered, sent to today's `chaml serve` on that release's champion."""

import re
from contextlib import ExitStack
from functools import cache

import pytest
from released.observing import http_server
from released.support import RELEASES, assert_same_lists


def exchanges(wanted):
    return [
        pytest.param(release, one["request"], one["answer"], id=f"{release.name}-{name}")
        for release in RELEASES
        for name, one in release.recorded("http").items()
        if wanted(one["request"], one["answer"])
    ]


def replaying(wanted):
    return pytest.mark.parametrize(("release", "sent", "then"), exchanges(wanted))


@pytest.fixture(scope="module")
def server_of(tmp_path_factory):
    """One for each release. A parametrized fixture would be torn down between the cases."""
    with ExitStack() as servers:
        yield cache(
            lambda release: servers.enter_context(
                http_server(release.unpack(tmp_path_factory.mktemp("released")) / "home")
            )
        )


@pytest.fixture
def send(server_of, release):
    return server_of(release)


@replaying(lambda sent, then: "get" in sent)
def test_a_route_answers(send, sent, then):
    response = send(sent)
    assert response.status_code == then["status"] == 200
    if sent["get"] == "/version":
        assert re.match(r"\d+\.\d+", response.text)


@replaying(lambda sent, then: "get" not in sent and then["status"] == 200)
def test_a_request_gets_its_lists(send, sent, then):
    response = send(sent)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("application/json")
    recorded = then["json"]["predictions"]
    found = [{key: row[key] for key in recorded[0]} for row in response.json()["predictions"]]
    assert_same_lists(found, recorded)


@replaying(lambda sent, then: "cause" in sent)
def test_a_bad_request_gets_a_400_that_names_the_cause(send, sent, then):
    response = send(sent)
    assert response.status_code == then["status"] == 400
    assert response.json()["error_code"] == then["json"]["error_code"]
    assert re.search(rf"\b{sent['cause']}\b", response.json()["message"])


@replaying(lambda sent, then: "cause" not in sent and then["status"] != 200)
def test_any_other_refused_request_is_refused_alike_or_now_answered(send, sent, then):
    response = send(sent)
    assert response.status_code in (then["status"], 200)
    if response.status_code == 400:
        assert response.json()["message"]
