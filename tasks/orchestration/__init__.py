"""Prefect: flows, tasks, their runs, and the servers that chaml starts."""
