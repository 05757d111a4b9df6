"""`chaml forget`."""

import click

from chaml.flows.cli.options import home_option, tell
from chaml.tasks.forgetting import forget_users
from chaml.tasks.home import Home
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted

REMAINS = """\
What remains:
- Registered models hold no ids, but these users' visits are in their counts and weights. The next `chaml refresh` \
renews the champion's counts, and the next promoted `chaml train` its weights. Earlier versions stay as they are.
- Exported models, backups and copies of the home folder.
- Your own files: events, requests, recommendations and rejected rows.
- Whatever was logged to an MLflow or Prefect server outside this home: findings and reports may name or show them."""


@click.command()
@click.argument("user_ids", metavar="USER_ID...", nargs=-1, required=True)
@home_option
def forget(user_ids: tuple[str, ...], home: str | None) -> None:
    """Remove these users from what the home folder holds, and leave their events out of every later run in it.

    The cache is emptied, so the next run computes everything again.
    """
    folder = Home.at(home)
    if not (folder.path / "format-version").exists():
        raise ChamlError(f"There is no home at {folder.path}, so nothing was forgotten. Check --home.")
    done = forget_users(folder, user_ids, lambda note: tell([note]))
    backups = f" and {counted(done.backups, 'backup')} of mlflow.db" if done.backups else ""
    click.echo(f"Forgot {counted(done.users, 'user')}: later runs in {folder.path} leave their events out.")
    click.echo(
        f"Deleted {counted(done.cached_results, 'cached result')}{backups}, "
        f"and redacted {counted(done.files, 'file')} and {counted(done.records, 'database record')}."
    )
    click.echo(REMAINS)
