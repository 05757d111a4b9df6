"""Keeps what is sent to loopback away from the user's proxy. All else still goes through it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

LOOPBACK = ["127.0.0.1", "localhost"]


def _exemptions(prefect_api: str | None) -> dict[str, str]:
    proxies = getproxies_environment()
    exempt = proxies.pop("no", "")
    if not proxies or exempt == "*":
        return {}
    hosts = [*filter(None, map(str.strip, exempt.split(","))), *LOOPBACK]
    prefect_is_local = not prefect_api or urlsplit(prefect_api).hostname in LOOPBACK
    if prefect_is_local and any(proxy.startswith("socks") for proxy in proxies.values()) and not find_spec("socksio"):
        # Prefect's httpx then makes no client, even for an exempt host. It alone reads a * in a list as every host.
        hosts.append("*")
    return dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(dict.fromkeys(hosts)))


@contextmanager
def loopback_unproxied(prefect_api: str | None = None) -> Iterator[None]:
    """Holds for this process and those that it starts. `prefect_api` is the user's server, if there is one."""
    exemptions = _exemptions(prefect_api)
    before = {name: os.environ[name] for name in exemptions if name in os.environ}
    os.environ.update(exemptions)
    try:
        yield
    finally:
        for name in exemptions:
            os.environ.pop(name, None)
        os.environ.update(before)
