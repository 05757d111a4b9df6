import getpass
import shutil
from pathlib import Path

from mlflow.utils.file_utils import local_file_uri_to_path

from chaml.tasks.models import registry
from housekeeping.support import NAME


def folder_of(version):
    return Path(local_file_uri_to_path(version.source))


def test_rollbacks_follow_the_alias_through_the_ui_and_skip_what_is_gone(site):
    for _ in range(4):
        site.run(weights="a")
    site.run(weights="b", promote=False)
    site.client.set_registered_model_alias(NAME, "champion", 5)
    assert "version 4 again, in place of 5" in site.chaml("rollback")
    assert site.version(5).tags["gate"] == "rolled back"

    site.client.set_registered_model_alias(NAME, "champion", 1)
    assert "version 4 again, in place of 1" in site.chaml("rollback")

    site.client.delete_model_version(NAME, 4)
    shutil.rmtree(folder_of(site.version(3)))
    assert site.champion is None
    assert "version 2 again." in site.chaml("rollback")
    assert "none to go back to" in site.chaml("rollback", status=2)
    assert site.champion == 2


def test_weights_that_were_rolled_back_are_remembered_until_they_are_promoted_by_hand(site):
    for weights in "aabbb":
        site.run(weights=weights)
    digest = site.version(5).tags[registry.WEIGHTS_TAG]
    assert digest == site.load_champion().files["weights.safetensors"]
    assert "--weights" in site.chaml("rollback")
    assert not registry.weights_were_rolled_back(site.client, NAME, digest)

    assert "version 2 again, in place of 4" in site.chaml("rollback", "--weights")
    for number in (3, 4):
        site.client.delete_model_version(NAME, number)
    assert registry.weights_were_rolled_back(site.client, NAME, digest)
    assert "with other weights" in site.chaml("rollback", "--weights", status=2)

    site.chaml("promote", 5)
    site.run(weights="c")
    assert not registry.weights_were_rolled_back(site.client, NAME, digest)


def test_a_promotion_by_hand_is_recorded_and_needs_a_version_that_loads(site):
    site.run(weights="a")
    for weights in "bc":
        site.run(weights=weights, promote=False)
    site.client.update_model_version(NAME, 2, "Not promoted: it trails.")
    assert "version 2, in place of 1" in site.chaml("promote", 2, "--reason", "It's 100% Lyon's")
    version = site.version(2)
    assert (version.tags["gate"], version.tags["chaml.reason"]) == ("promoted by hand", "It's 100% Lyon's")
    assert version.tags["chaml.promoted_by"] == getpass.getuser()
    assert version.description.endswith("UTC: It's 100% Lyon's\n\nNot promoted: it trails.")
    assert "already" in site.chaml("promote", 2, NAME)

    next(folder_of(site.version(3)).rglob("tensors.safetensors")).write_bytes(b"cut")
    assert "missing or damaged" in site.chaml("promote", 3, status=2)
    assert "cannot be loaded" in site.chaml("promote", 9, status=2)
    assert "cannot be loaded" in site.chaml("promote", 1, "--name", "other", status=2)
    assert "version 1 again, in place of 2" in site.chaml("rollback")
