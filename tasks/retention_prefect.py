from chaml.tasks.flow_runs import trim_prefect

__all__ = ["trim_prefect"]
