"""A home's deployments, as flows/prefect.yaml describes them, on a Prefect server that other homes may use too."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter
from prefect.client.schemas.objects import ConcurrencyOptions
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from chaml.tasks.home.folder import HOME_TAG, Home
from chaml.tasks.orchestration.flow_runs import FLOWS
from chaml.tasks.orchestration.prefect_server import uses_own_server
from chaml_core.pipeline.config import GateConfig, make_config
from chaml_core.runtime.errors import ChamlError

_PROJECT = yaml.safe_load(files("chaml.flows").joinpath("prefect.yaml").read_bytes())
TEMPLATES = {template["name"]: template for template in _PROJECT["deployments"]}
OFF = "off"


def check_schedules(cron: str | None, refresh_cron: str | None) -> None:
    for schedule in filter(None, [cron, None if refresh_cron == OFF else refresh_cron]):
        try:
            CronSchedule(cron=schedule)
        except ValueError:
            raise ChamlError(f"{schedule!r} is not a cron schedule, such as '0 3 * * *' for 03:00 UTC.") from None


class Deployments:
    """The first home on a server has the plain names. Any other adds its id to them, and to its work pool's."""

    def __init__(self, client: SyncPrefectClient, home: Home) -> None:
        self._client, self._home, self._tag = client, home, f"{HOME_TAG}:{home.id}"
        own_suffix = f"-{home.id[:8]}"
        has_plain_names = not self._named(own_suffix) and all(map(self._is_ours, self._named("").values()))
        self.suffix = "" if has_plain_names else own_suffix
        self.pool = f"chaml{self.suffix}"

    def registered(self) -> dict[str, DeploymentResponse]:
        """Return the home's deployments by their plain names."""
        return self._named(self.suffix)

    def model_name(self) -> str:
        """Return the name under which retraining registers its models."""
        retrain = self.registered().get("retrain")
        config = retrain.parameters.get("config", {}) if retrain else {}
        return config.get("gate", {}).get("model_name", GateConfig().model_name)

    def update(
        self, changes: set[str], events: list[str], settings: dict[str, Any], cron: str | None, refresh_cron: str | None
    ) -> Iterator[str]:
        """Register what the options named in `changes` affect, and yield notes for the user."""
        template = ProcessWorker.get_default_base_job_template()
        with suppress(ObjectAlreadyExists):
            self._client.create_work_pool(WorkPoolCreate(name=self.pool, type="process", base_job_template=template))
        if self.suffix:
            yield f"Another home uses this server, so the names of this home's deployments end in {self.suffix}."
        registered = self.registered()
        if changes == {"refresh_cron"} and "retrain" in registered:
            retraining = registered["retrain"].parameters
            shared: dict[str, Any] = {name: retraining[name] for name in ("events", "config") if name in retraining}
            self._register("refresh", shared, refresh_cron)
        elif changes or not registered:
            config, sources = make_config(settings), {"events": events} if events else {}
            self._register("retrain", sources | {"config": config.as_json()}, cron)
            self._register("refresh", sources | {"config": config.as_json()}, refresh_cron)
            self._register("compare", sources | {"settings": settings})
            for name in ("adapt", "recommend"):
                self._register(name, {"model": f"models:/{config.gate.model_name}@champion"})
            if not events:
                yield f"No EVENTS given: retraining reads the folder {self._home.path / 'events'}"
        elif "retrain" not in registered:
            yield "This server has no deployment that retrains. To register it, give EVENTS."
        elif "refresh" not in registered:
            yield "There is no hourly refresh. To add that and nothing else, start with --refresh-cron '30 * * * *'."

    def _register(self, name: str, parameters: dict[str, Any], cron: str | None = None) -> None:
        """Create or replace a deployment. `cron` takes the place of its usual schedule."""
        template, home = TEMPLATES[name], str(self._home.path)
        flow, limit = resolve_name(template["entrypoint"]), template.get("concurrency_limit")
        schedules = [
            DeploymentScheduleCreate(
                slug=usual["slug"], schedule=CronSchedule(cron=cron or usual["cron"], timezone=usual["timezone"])
            )
            for usual in template.get("schedules", [])
            if cron != OFF
        ]
        self._client.create_deployment(
            self._client.create_flow(flow),
            name + self.suffix,
            description=template["description"],
            tags=[self._tag],
            entrypoint=template["entrypoint"],
            pull_steps=[],
            parameters=template["parameters"] | parameters | {"home": home},
            parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
            enforce_parameter_schema=True,
            schedules=schedules,
            concurrency_limit=limit and limit["limit"],
            concurrency_options=limit and ConcurrencyOptions(collision_strategy=limit["collision_strategy"]),
            work_pool_name=self.pool,
            job_variables=template["work_pool"]["job_variables"] | {"working_dir": home},
        )

    def _named(self, suffix: str) -> dict[str, DeploymentResponse]:
        found = self._client.read_deployments(
            flow_filter=FlowFilter.model_validate({"name": {"any_": FLOWS}}),
            deployment_filter=DeploymentFilter.model_validate({"name": {"any_": [n + suffix for n in TEMPLATES]}}),
        )
        return {deployment.name.removesuffix(suffix): deployment for deployment in found}

    def _is_ours(self, deployment: DeploymentResponse) -> bool:
        """The path decides in the home's own database, which a copy of the home inherits, and where there is no tag."""
        homes = [tag for tag in deployment.tags if tag.startswith(f"{HOME_TAG}:")]
        if homes and not uses_own_server(self._home):
            return self._tag in homes
        paths = deployment.parameters.get("home"), deployment.job_variables.get("working_dir")
        return self._tag in homes or self._home.path in [Path(path).resolve() for path in paths if path]
