"""`chaml serve`."""

import re
from collections.abc import Callable
from typing import Any

import click

from chaml.flows.cli.options import home_option
from chaml.flows.server.settings import KEY_VARIABLE, Limits, ServerSettings


def _limit_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, field in reversed(Limits.model_fields.items()):
        flag = "--" + name.replace("_", "-")
        option = click.option(
            flag, default=field.default, show_default=True, type=click.IntRange(min=1), help=field.description
        )
        command = option(command)
    return command


def _host_names(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"(\*\.)?[\w.-]+|\[[\da-fA-F:.]+\]", name):
            raise click.BadParameter(f"{name!r} is no host name. Give one such as api.example.com, with no port.")
    return names


@click.command()
@click.option(
    "--model",
    default="models:/chaml@champion",
    show_default=True,
    metavar="DIR|URI",
    help="A saved model's folder, or a registered model.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help=f"Address to listen on. Any but loopback needs {KEY_VARIABLE}.",
)
@click.option("--port", default=5001, show_default=True, type=click.IntRange(1, 65535), help="Port to listen on.")
@click.option("--workers", default=1, show_default=True, type=click.IntRange(min=1), help="Processes that answer.")
@click.option(
    "--allowed-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    callback=_host_names,
    help="A name that a proxy sends in the Host header. Repeatable.",
)
@click.option(
    "--proxy-authenticates", is_flag=True, help=f"A proxy checks the callers, so {KEY_VARIABLE} may be unset."
)
@_limit_options
@home_option
def serve(**options: Any) -> None:
    """Answer requests over HTTP. When the alias moves or the folder is replaced, the new model takes over."""
    from chaml.flows.server.running import run_server  # --help does without uvicorn

    limits = Limits(**{name: options.pop(name) for name in Limits.model_fields})
    run_server(ServerSettings(limits=limits, **options), click.echo)
