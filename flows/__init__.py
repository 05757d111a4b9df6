"""Prefect flows and the command line."""

import chaml.tasks  # noqa: F401 - turns telemetry off before any flow imports Prefect
