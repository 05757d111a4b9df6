"""Retention of the flow runs in the home's own Prefect database.

Prefect's vacuum of flow runs goes by age alone and does not run in an embedded server, and its API deletes no events.
"""

from datetime import UTC, datetime

from chaml.tasks.home import Home
from chaml.tasks.retention_setting import Retention
from chaml.tasks.sqlite_files import columns_of, opened

# A run that was killed outside a worker stays Running, so such a one goes by age alone.
EXPIRED = """
    SELECT id FROM (
        SELECT
            flow_run.id, flow.name, flow_run.state_type, coalesce(state_timestamp, flow_run.created) AS changed,
            row_number() OVER (PARTITION BY flow.id ORDER BY state_timestamp DESC) AS position
        FROM flow_run JOIN flow ON flow.id = flow_id
        WHERE flow.name LIKE 'chaml-%' AND state_type IN ('COMPLETED', 'FAILED', 'CRASHED', 'CANCELLED', 'RUNNING')
    )
    WHERE position > 1 AND changed < :oldest OR state_type != 'RUNNING'
        AND position > CASE name WHEN 'chaml-train' THEN :trainings WHEN 'chaml-refresh' THEN :refreshes END
"""
EVENTS_OF_RUN = "SELECT event_id FROM event_resources WHERE resource_id = 'prefect.flow-run.' || :run"
DELETIONS = [
    f"DELETE FROM events WHERE id IN ({EVENTS_OF_RUN})",
    f"DELETE FROM event_resources WHERE event_id IN ({EVENTS_OF_RUN})",
    "DELETE FROM log WHERE flow_run_id = :run",
    "DELETE FROM artifact_collection WHERE flow_run_id = :run",
    "DELETE FROM artifact WHERE flow_run_id = :run",
    "DELETE FROM flow_run WHERE id = :run",  # and with it its states and task runs
]
MOST_AT_ONCE = 200  # a long past goes over several runs, so that none of them waits long


def trim_prefect(home: Home, name: str, setting: Retention) -> dict[str, int]:
    if not home.prefect_database.exists():
        return {}
    oldest = datetime.fromtimestamp(max(setting.oldest, 0), UTC).strftime("%Y-%m-%d %H:%M:%S")
    limits = {"oldest": oldest, "trainings": setting.trainings, "refreshes": setting.refreshes}
    with opened(home.prefect_database) as db:
        expired = db.execute(EXPIRED, limits).fetchall()[:MOST_AT_ONCE] if columns_of(db, "flow_run") else []
        for (run,) in expired:
            with db:  # a running server waits for one run's deletion at most
                for statement in DELETIONS:
                    db.execute(statement, {"run": run})
    return {"Prefect run": len(expired)}
