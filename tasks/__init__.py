"""Thin Prefect tasks around `chaml_core`, and everything that talks to MLflow."""

from chaml.tasks.home import QUIET_ENVIRONMENT, set_defaults

set_defaults(QUIET_ENVIRONMENT)
