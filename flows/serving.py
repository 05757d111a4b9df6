"""The flows that use a saved model, for deployments. The commands of the same names do without Prefect."""

from chaml.tasks.orchestration.flow import flow

from prefect import get_run_logger

from chaml.tasks import serving
from chaml_core.pipeline.inputs import ReadConfig
from chaml_core.storage.urls import location

CHAMPION = "models:/chaml@champion"
DEFAULT_READING = ReadConfig()


@flow("chaml-adapt")
def adapt(
    events: list[str],
    export: str,
    model: str = CHAMPION,
    reading: ReadConfig = DEFAULT_READING,
    home: str | None = None,
    force: bool = False,
) -> None:
    """Give a saved model new cities, or bring its places up to date.

    Args:
        events: Files, folders or globs of the cities' events. May be empty if `reading.places` gives a place table.
        export: The folder to save the extended model to.
        model: A model's folder, or its MLflow URI.
        reading: What the files cannot say about themselves.
        home: Folder of the embedded MLflow store and of the forgotten users. Empty: CHAML_HOME.
        force: Replace cities even if the data checks find that their data changed sharply.
    """
    for note in serving.adapt(model, events, location(export), reading, home, force):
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
    candidates: list[str] | None = None,
    exclude: list[str] | None = None,
    only_categories: list[str] | None = None,
    within_km: float | None = None,
    new_only: bool = False,
    details: bool = False,
) -> None:
    """Write the best places for each request.

    Args:
        history: Files, folders or globs of the users' events.
        requests: The file of requests.
        out: The file to write: .parquet, .csv, .tsv or .jsonl.
        model: A model's folder, or its MLflow URI.
        k: Places for each request.
        reading: What the files cannot say about themselves.
        home: Folder of the embedded MLflow store and of the forgotten users. Empty: CHAML_HOME.
        candidates: For all requests: rank only these places.
        exclude: For all requests: never offer these places.
        only_categories: For all requests: offer only places of these categories.
        within_km: For all requests: offer only places this near to the user's position, or else last place.
        new_only: For all requests: offer no place that is in the user's history.
        details: Add each place's name, category, coordinates and distance, a reason, and its probability.
    """
    # The form can send an empty list for a field that was left alone.
    lists = {"candidates": candidates, "exclude": exclude, "only_categories": only_categories}
    controls = {name: ids or None for name, ids in lists.items()} | {"within_km": within_km, "new_only": new_only}
    for note in serving.recommend(model, history, requests, k, location(out), reading, home, controls, details):
        get_run_logger().info("%s", note)
