"""Thin Prefect tasks around `chaml_core`, and everything that talks to MLflow."""
