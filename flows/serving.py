"""The flows that use a saved model, for deployments. The commands of the same names do without Prefect."""

from pathlib import Path

from chaml.tasks.quiet_flow import flow

from prefect import get_run_logger

from chaml.tasks import serving
from chaml_core.ingest.config import ReadConfig

CHAMPION = "models:/chaml@champion"
DEFAULT_READING = ReadConfig()


@flow("chaml-adapt")
def adapt(
    events: list[str],
    export: str,
    model: str = CHAMPION,
    reading: ReadConfig = DEFAULT_READING,
    home: str | None = None,
) -> None:
    """Give a saved model a new city.

    Args:
        events: Files, folders or globs of the new city's events.
        export: The folder to save the extended model to.
        model: A model's folder, or its MLflow URI.
        reading: What the files cannot say about themselves.
        home: Folder of the embedded MLflow store. Empty: CHAML_HOME.
    """
    for note in serving.adapt(model, events, Path(export).expanduser(), reading, home):
        get_run_logger().info("%s", note)


@flow("chaml-recommend")
def recommend(
    history: list[str],
    requests: str,
    out: str,
    model: str = CHAMPION,
    k: int = 10,
    reading: ReadConfig = DEFAULT_READING,
    home: str | None = None,
) -> None:
    """Write the best places for each request.

    Args:
        history: Files, folders or globs of the users' events.
        requests: The file of requests.
        out: The file to write: .parquet, .csv, .tsv or .jsonl.
        model: A model's folder, or its MLflow URI.
        k: Places for each request.
        reading: What the files cannot say about themselves.
        home: Folder of the embedded MLflow store. Empty: CHAML_HOME.
    """
    for note in serving.recommend(model, history, requests, k, Path(out).expanduser(), reading, home):
        get_run_logger().info("%s", note)
