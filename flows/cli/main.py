"""The `chaml` command."""

import errno
import importlib
import sys
from typing import Any

import click

from chaml.tasks.home.folder import QUIET_ENVIRONMENT
from chaml_core.runtime.allocator import ALLOCATOR_ENVIRONMENT, keep_freed_memory
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.errors import ChamlError

# Name -> summary. A command's module is imported only when it runs: PyTorch and Prefect take seconds.
COMMANDS = {
    "demo": "Train on simulated cities and show some recommendations.",
    "inspect": "Show what is understood of event files, without training.",
    "train": "Train on events, evaluate, and save a model.",
    "refresh": "Bring the champion's cities up to date, keeping its weights.",
    "compare": "Run a study over several seeds, or search for settings.",
    "recommend": "Write the best places for each request.",
    "evaluate": "Score a saved model on later events.",
    "adapt": "Give a saved model new cities or places.",
    "pretrain": "Train starting weights on simulated cities.",
    "serve": "Answer requests over HTTP with a saved or registered model.",
    "sequence": "Train context-aware GRUs to predict what follows a sequence.",
    "predict": "Write the likeliest next labels, with a model of `sequence`.",
    "up": "Start Prefect, a worker and the MLflow UI on this machine.",
    "promote": "Make a version champion, whatever the gate decided.",
    "rollback": "Give the alias champion back to the previous champion.",
    "prune": "Delete what is past the home's limits, and change those limits.",
    "forget": "Remove users from the home folder, and keep them out of later runs.",
}


class Commands(click.Group):
    def main(self, *arguments: Any, **named: Any) -> Any:
        """The process is chaml's own, as are those that it starts."""
        keep_freed_memory()
        with default_variables(QUIET_ENVIRONMENT | ALLOCATOR_ENVIRONMENT):
            return super().main(*arguments, **named)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"chaml.flows.cli.{cmd_name}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ChamlError as error:
            message = str(error)
        except OSError as error:
            if error.errno in (None, errno.EPIPE):
                raise
            message = f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
        click.echo(f"Error: {message}", file=sys.stderr)
        ctx.exit(2)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="chaml")
def main() -> None:
    """Next-place recommenders for cities with little data, meta-learned from cities with plenty."""
