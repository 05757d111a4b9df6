"""The Prefect server of `chaml up`: the one in the user's Prefect settings, or else one that it starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from chaml.flows.processes import HOST, port_problem, require_free_port
from chaml.tasks.home import Home
from chaml.tasks.prefect_server import (
    own_server_variables,
    require_answer,
    talking_to_own_server,
    users_settings,
    without_password,
)
from chaml.tasks.proxies import loopback_unproxied

# Prefect's own intervals suit a fleet. On one machine they keep a click waiting for up to a minute.
PROMPT_PREFECT = {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10", "PREFECT_WORKER_QUERY_SECONDS": "2"}


@dataclass(frozen=True)
class StandingServer:
    """Asks through Prefect's client, which has the user's secret, certificates and headers."""

    api: str
    ui: str
    is_own: bool
    variables: dict[str, str] = field(repr=False)  # for the processes, which start in another folder

    def has_pool(self, name: str) -> bool:
        from prefect.client.orchestration import get_client
        from prefect.exceptions import ObjectNotFound

        with get_client(sync_client=True) as client:
            try:
                client.read_work_pool(name)
            except ObjectNotFound:
                return False
        return True

    def parameters(self, deployment: str) -> dict[str, Any] | None:
        """None if there is no such deployment."""
        from prefect.client.orchestration import get_client
        from prefect.exceptions import ObjectNotFound

        with get_client(sync_client=True) as client:
            try:
                return client.read_deployment_by_name(deployment).parameters
            except ObjectNotFound:
                return None

    def unschedule(self, deployment: str) -> None:
        """Deploying with no schedules keeps those that there are."""
        from prefect.client.orchestration import get_client

        with get_client(sync_client=True) as client:
            found = client.read_deployment_by_name(deployment)
            for schedule in found.schedules:
                client.delete_deployment_schedule(found.id, schedule.id)


@contextmanager
def standing_server(home: Home, port: int) -> Iterator[StandingServer]:
    """If the user's settings name the very address that `port` gives, and nothing runs there, chaml serves it."""
    settings, own_ui = users_settings(home), f"http://{HOST}:{port}"
    api, own_api = (settings.api.url or "").rstrip("/"), f"{own_ui}/api"
    with loopback_unproxied(api):
        if api and (api.replace("//localhost:", f"//{HOST}:") != own_api or port_problem(port)):
            require_answer(settings)
            variables = settings.to_environment_variables(exclude_unset=True)
            yield StandingServer(api, without_password(settings.ui_url or api), False, variables)
        else:
            require_free_port(port, "--prefect-port")
            variables = {name: os.environ.get(name, seconds) for name, seconds in PROMPT_PREFECT.items()}
            variables |= own_server_variables(home) | {"PREFECT_API_URL": own_api}
            with talking_to_own_server(home, own_api):
                yield StandingServer(own_api, own_ui, True, variables)
