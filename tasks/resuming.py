"""Hands an MLflow run from the flow run that began it to the one that continues it."""

from contextlib import suppress
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from chaml.tasks.tracking import TrackedRun

FLOW_RUN_TAG = "prefect.flow_run_id"


def take_over(run: TrackedRun) -> None:
    """A flow run killed outside a worker stays Running for ever. We hold its lock, so it is dead: say so."""
    if run.run.info.status == "FINISHED":
        return
    earlier = run.run.data.tags.get(FLOW_RUN_TAG)
    if earlier and earlier != flow_run.id:
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            state = client.read_flow_run(UUID(earlier)).state
            if state and state.is_running():
                client.set_flow_run_state(UUID(earlier), Crashed(message=f"Continued by {flow_run.name}."), force=True)
    run.tag(FLOW_RUN_TAG, flow_run.id)
