from chaml.tasks.flow import flow

__all__ = ["flow"]
