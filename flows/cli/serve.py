"""`chaml serve`."""

from collections.abc import Callable

import click

from chaml.flows.cli.options import home_option
from chaml.flows.server.limits import Limits


def _limit_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, field in reversed(Limits.model_fields.items()):
        flag = "--" + name.replace("_", "-")
        option = click.option(
            flag, default=field.default, show_default=True, type=click.IntRange(min=1), help=field.description
        )
        command = option(command)
    return command


@click.command()
@click.option(
    "--model",
    default="models:/chaml@champion",
    show_default=True,
    metavar="DIR|URI",
    help="A saved model's folder, or a registered model.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on. Callers are not checked.")
@click.option("--port", default=5001, show_default=True, type=click.IntRange(1, 65535), help="Port to listen on.")
@click.option("--workers", default=1, show_default=True, type=click.IntRange(min=1), help="Processes that answer.")
@_limit_options
@home_option
def serve(model: str, host: str, port: int, workers: int, home: str | None, **limits: int) -> None:
    """Answer requests over HTTP. When the alias moves or the folder is replaced, the new model takes over."""
    from chaml.flows.server.supervisor import run_server  # PyTorch takes seconds to import, and --help does without

    run_server(model, home, host, port, workers, Limits(**limits), click.echo)
