"""`chaml forget`."""

import click

from chaml.flows.cli.options import home_option, tell
from chaml.tasks.home.folder import Home
from chaml.tasks.home.forgetting import forget_users
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted

WAITING = "Waiting for a run that is under way, since it may still be reading these users' events."
REMAINS = """\
What remains:
- Registered models hold no ids, but these users' visits are in their counts and weights. The next `chaml refresh` \
renews the champion's counts, and the next promoted `chaml train` its weights. Earlier versions stay as they are.
- Exported models, and copies of the home folder.
- Your own files: events, requests, recommendations and rejected rows.
- What chaml 0.1 logged to an MLflow or Prefect server outside this home: its findings and reports may show them."""


@click.command()
@click.argument("user_ids", metavar="USER_ID...", nargs=-1, required=True)
@home_option
def forget(user_ids: tuple[str, ...], home: str | None) -> None:
    """Remove these users from what the home folder holds, and leave their events out of every later run in it.

    It waits for the runs that are under way. The cache is emptied, so the next run computes everything again.
    """
    folder = Home.at(home)
    if not folder.exists:
        raise ChamlError(f"There is no home at {folder.path}, so nothing was forgotten. Check --home.")
    users, cached_results = forget_users(folder, user_ids, lambda: tell([WAITING]))
    click.echo(f"Forgot {counted(users, 'user')}: later runs in {folder.path} leave their events out.")
    click.echo(f"Deleted {counted(cached_results, 'cached result')}.")
    click.echo(REMAINS)
