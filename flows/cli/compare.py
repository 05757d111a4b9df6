"""`chaml compare`."""

import json
from typing import Any

import click

from chaml.flows.cli.options import absolute, home_option, tell
from chaml.flows.cli.settings import settings_options
from chaml.flows.embedded import run_flow
from chaml.tasks.home.folder import Home
from chaml_core.ingest.sources import source_files
from chaml_core.runtime.text import printable
from chaml_core.studies.design import Design, make_design
from chaml_core.studies.output import IncompleteStudyError, StudyResult, prepare_folder
from chaml_core.studies.spec import BUILT_IN


def _load_flow() -> object:
    from chaml.flows.comparing import compare

    return compare


def _print_design(design: Design, as_json: bool) -> None:
    rows = {row: design.own_settings(row) for row in design.rows}
    if as_json:
        about = {"study": design.name, "runs": design.run_count, "seeds": design.seeds, "reference": design.reference}
        click.echo(json.dumps(about | {"rows": rows}))
        return
    click.echo(printable(design.announcement))
    for row, settings in rows.items():
        changes = " ".join(f"{key}={value}" for key, value in settings.items())
        click.echo(printable(f"  {row}{' (reference)' if row == design.reference else ''}: {changes}"))


def _print_result(result: StudyResult, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result.results | {"run_id": result.run_id, "folder": str(result.main_file.parent)}))
        return
    for line in result.text.split("\n"):
        click.echo(printable(line))
    kind = "Report" if result.main_file.suffix == ".html" else "Config"
    click.echo(f"MLflow run: {result.run_id}\n{kind}: {result.main_file}")


@click.command()
@click.argument("events", nargs=-1, required=True)
@click.option("--study", required=True, metavar="NAME|FILE", help=f"{', '.join(BUILT_IN)}, or a YAML file.")
@click.option("--seeds", metavar="N|A,B,...", help="The seeds 1 to N, or those listed.  [default: the study's, or 3]")
@click.option("--out", metavar="DIR", help="Folder for the report and tables.  [default: under the home folder]")
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
@click.option("--dry-run", is_flag=True, help="Check the study, list its rows and stop.")
@home_option
@settings_options
def compare(
    events: tuple[str, ...],
    study: str,
    seeds: str | None,
    out: str | None,
    as_json: bool,
    dry_run: bool,
    home: str | None,
    settings: dict[str, Any],
) -> None:
    """Run a study on EVENTS (files, folders or globs) over several seeds, and compare its rows.

    The options of `chaml train` apply to every row that does not set them itself. After an interruption, the same
    command resumes. If some runs fail, the rest are reported and the exit status is 1.
    """
    design, folder, sources = make_design(study, settings, seeds), Home.at(home), absolute(events)
    source_files(sources)
    tell(design.notes)
    if dry_run:
        _print_design(design, as_json)
        return
    tell([design.announcement])
    target, source = prepare_folder(out), study if study in BUILT_IN else absolute([study])[0]
    try:
        result = run_flow(
            folder, _load_flow, sources, source, settings, seeds, target and str(target), str(folder.path)
        )
    except IncompleteStudyError as error:
        _print_result(error.result, as_json)
        raise click.ClickException(str(error)) from None
    _print_result(result, as_json)
