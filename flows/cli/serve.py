"""`chaml serve`."""

import click

from chaml.flows.cli.options import home_option
from chaml.flows.processes import HOST, Processes, require_free_port
from chaml.tasks.home import Home
from chaml.tasks.registry import fetched


@click.command()
@click.option("--model", default="models:/chaml@champion", show_default=True, metavar="URI", help="A registered model.")
@click.option("--port", default=5001, show_default=True, type=click.IntRange(1, 65535), help="Port on loopback.")
@home_option
def serve(model: str, port: int, home: str | None) -> None:
    """Run `mlflow models serve` on loopback, with this home's registry."""
    folder = Home.at(home)
    require_free_port(port, "--port")
    with fetched(folder, model):  # a wrong name gets a short message here, and a traceback from MLflow
        pass
    with Processes({"MLFLOW_TRACKING_URI": folder.tracking_uri}, folder.path / "logs") as processes:
        options = ["--model-uri", model, "--env-manager", "local", "--host", HOST, "--port", port]
        processes.start("serve", "mlflow", "models", "serve", *options)
        processes.wait_for("serve", f"http://{HOST}:{port}/ping")
        click.echo(f"Serving {model} at http://{HOST}:{port}/invocations\nPress Ctrl-C to stop.")
        processes.watch()
