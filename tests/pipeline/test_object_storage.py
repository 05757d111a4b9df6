"""Events, lists and models at s3:// URLs, against a real server."""

import os
import shutil
from itertools import count
from unittest.mock import patch

import pandas as pd
import pytest
from click.testing import CliRunner
from deltalake import DeltaTable, write_deltalake
from s3fs import S3FileSystem

from chaml.flows import serving
from chaml.flows.cli.main import main
from chaml.tasks.models.opening import ModelSource
from chaml_core.api import ChamlError, load_model
from chaml_core.sequences.saved import SequenceModel
from chaml_core.storage.files import folder_digests
from chaml_core.storage.urls import location
from helpers import ROOT, TARGET, last_requests, quick_config, run_stages
from pipeline.s3_support import KEY, SECRET, s3_server
from pipeline.support import chaml, settings
from reading.support import EXPECTED, HEADER, ROWS, as_text, read, refusal


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    if not (minio := shutil.which("minio")):
        pytest.skip("needs MinIO's server on the PATH, which `make test` installs if micromamba is there")
    with s3_server(minio, tmp_path_factory.mktemp("minio")) as (relay, variables):
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        with patch.dict(os.environ, others | variables, clear=True), patch.object(S3FileSystem, "retries", 1):
            S3FileSystem().mkdir("lake")
            yield relay


@pytest.fixture
def s3(relay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    relay.mend()
    S3FileSystem.clear_instance_cache()
    return S3FileSystem(use_listings_cache=False)


def run(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)))
    assert done.exit_code in (0, 2), done.exception
    return done


def test_training_and_recommending_there_give_the_lists_of_local_files(s3, events, tmp_path):
    events.to_parquet("events.parquet")
    last_requests(events).to_csv("requests.csv", index=False)
    s3.put(["events.parquet", "requests.csv"], ["lake/run/log/0.parquet", "lake/run/requests.csv"])
    quick = "steps=4", "transfer=pooled"
    trained = chaml(
        "train", "s3://lake/run/log/", "--export", "s3://lake/run/model", "--home", "home", *settings(*quick)
    )
    shutil.copytree(
        run_stages(tmp_path / "local", tmp_path / "events.parquet", quick_config(*quick)).saved_model.folder, "model"
    )
    for root, log in (("s3://lake/run/", "log"), ("", "events.parquet")):
        files = {"model": "model", "history": log, "requests": "requests.csv", "out": "lists.csv.gz"}
        assert run("recommend", *(f"--{flag}={root}{name}" for flag, name in files.items())).exit_code == 0
    lists = pd.read_csv("lists.csv.gz")
    assert len(lists) == 200
    pd.testing.assert_frame_equal(pd.read_csv("s3://lake/run/lists.csv.gz"), lists)

    places = ["s3://lake/run/log/*.parquet"], "s3://lake/run/requests.csv", "s3://lake/run/flow.csv"
    serving.recommend(*places, model="s3://lake/run/model", home="home")
    pd.testing.assert_frame_equal(pd.read_csv("s3://lake/run/flow.csv"), lists)
    kept = b"".join(path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())
    assert b"s3://lake/run/log" in kept and not (tmp_path / "s3:").exists()
    assert not any(secret in kept + trained.stderr.encode() for secret in (KEY.encode(), SECRET.encode()))


def test_folders_globs_partitions_and_delta_tables_are_read_as_on_disk(s3, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    for city, rows in frame.groupby("city"):
        s3.pipe(f"lake/logs [1]/city={city}/000000_0", rows.drop(columns="city").to_parquet())
    s3.pipe(
        {
            "lake/logs [1]/_SUCCESS": b"",
            "lake/one/": b"",
            "lake/logs [1]/old.bak": b"",
            "lake/one/a b.csv": as_text([HEADER, *ROWS]).encode(),
        }
    )
    write_deltalake("table", pd.concat([frame, frame.assign(user_id="gone")], ignore_index=True), partition_by=["city"])
    DeltaTable("table").delete("user_id = 'gone'")
    s3.put("table", "lake/table", recursive=True)
    for source in (
        "S3://lake/one/a b.csv",
        "s3://lake/one/*.csv",
        "s3://lake/one/",
        "s3://lake/table",
        "s3://lake/logs [1]",
    ):
        found = read(source, rejects="s3://lake/rejects.csv")
        assert found.events == EXPECTED
    assert found.report.left_out == ["s3://lake/logs [1]/old.bak"]
    assert s3.cat("lake/rejects.csv") == b"file,line,reason,detail\n"
    assert "Give the table: s3://lake/table" in refusal("s3://lake/table/city=Tokyo")
    s3.pipe("lake/bad.csv", b"one column\n")
    assert refusal("s3://lake/bad.csv").startswith("s3://lake/bad.csv, line 1")


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://lake/a", {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "access is denied"),
        ("s3://lake/a", {"AWS_ACCESS_KEY_ID": "wrong-key"}, "access is denied"),
        ("s3://lake/a", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no usable credentials"),
        ("s3://no-such-bucket/a", {}, "no such bucket"),
        (f"s3://{KEY}:{SECRET}@lake/a", {}, "holds a password"),
        (f"s3://lake/a?X-Amz-Credential={KEY}&b=", {}, "holds a password"),
        ("s4://lake/a", {}, "no known kind of storage"),
        ("s3:/lake/a", {}, "not with one slash"),
    ],
)
def test_a_mistake_gets_a_short_message_before_any_work(url, variables, message, s3, clean_log, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    for arguments in ([url], [clean_log, "--export", url], [clean_log, "--places", url]):
        done = run("train", *arguments)
        assert done.exit_code == 2 and message in done.stderr and len(done.stderr) < 300
        assert not any(secret in done.stderr for secret in (KEY, SECRET, "wrong-"))
    assert message in run("evaluate", clean_log, "--model", url).stderr


@pytest.fixture
def clean_log(tmp_path):
    (tmp_path / "log.csv").write_text(as_text([HEADER, *ROWS]))
    return tmp_path / "log.csv"


def test_a_url_is_refused_where_none_can_work_and_a_secret_never_reaches_a_flow(clean_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (["train", clean_log, "--home"], ["train", clean_log, "--config"], ["demo", "--out"]):
        assert "must be on this machine's disks" in run(*command, "s3://lake/home").stderr
    with pytest.raises(ChamlError, match="holds a password"):
        serving.adapt([str(clean_log)], f"s3://{KEY}:{SECRET}@lake/model")
    assert list(tmp_path.iterdir()) == [clean_log]


@pytest.fixture(scope="module")
def two_models():
    return [load_model(ROOT / "tests/stored" / name / "relational") for name in ("format-2", "format-4")]


@pytest.mark.parametrize("has_earlier", [False, True])
def test_wherever_the_connection_is_lost_there_is_the_old_model_or_the_new(
    has_earlier, s3, relay, two_models, tmp_path
):
    def content(folder):
        load_model(folder).save(tmp_path / "copy")
        return folder_digests(tmp_path / "copy")

    (old, new), seen = two_models, []
    old.save("old"), new.save("new")
    names = {"old": content("old"), "new": content("new")}
    for requests in count(2, 3):
        url = f"s3://lake/lost-{has_earlier}-{requests}"
        if has_earlier:
            old.save(url)
        relay.requests_left = requests
        try:
            new.save(url)
            break
        except ChamlError as error:
            assert "the connection failed or was lost" in str(error)
        relay.mend()
        try:
            seen += [name for name, files in names.items() if files == content(url)] or ["a mixture"]
        except ChamlError as error:
            seen += ["none" if "it has no model.json" in str(error) else str(error)]
        old.save(url)
        assert sorted(name.removeprefix(f"{url[5:]}/") for name in s3.find(url)) == sorted(names["old"])
    assert list(dict.fromkeys(seen)) == ["old" if has_earlier else "none", "new"]


def test_a_download_that_is_cut_off_is_never_read(s3, relay, events):
    s3.pipe("lake/long.csv", events.to_csv(index=False).encode())
    relay.bytes_left = 50_000
    assert refusal("s3://lake/long.csv") == "s3://lake/long.csv cannot be read: the connection failed or was lost."


def test_a_large_download_that_is_cut_off_once_goes_on(s3, relay, tmp_path):
    content = os.urandom(300_000)
    s3.pipe("lake/large", content)
    relay.bytes_left, relay.mends_itself = 150_000, True
    with patch.multiple(S3FileSystem, retries=3, default_block_size=200_000):  # 50 MiB otherwise
        S3FileSystem.clear_instance_cache()
        assert location("s3://lake/large").download(tmp_path / "large").read_bytes() == content
    assert relay.bytes_left == float("inf"), "it was never cut"


def test_an_export_spares_other_files_and_a_server_sees_a_new_model(s3, model, events):
    model.save("s3://lake/beside")
    for folder, name in {"notes": "notes.txt", "tool": "model.json", "beside": "cities/lyon-events.csv"}.items():
        s3.pipe(f"lake/{folder}/{name}", b'{"format": "layers-model"}')
        with pytest.raises(ChamlError, match=f"{name}', which is no part"):
            model.save(f"s3://lake/{folder}")
        assert s3.cat(f"lake/{folder}/{name}") == b'{"format": "layers-model"}'
    model.save("s3://lake/served")
    source = ModelSource("s3://lake/served", None)
    before = source.version()
    model.adapt(events[events["city"] == TARGET].assign(city="New"), "s3://lake/served")
    with source.open() as (version, opened):
        assert version == source.version() != before and opened.city("New")


def test_a_sequence_model_goes_there_and_back(s3):
    stored = SequenceModel.read(next((ROOT / "tests/stored").rglob("sequence-model.json")).parent)
    stored.export(url := location("s3://lake/sequence"))
    assert SequenceModel.read(url).vocabulary == stored.vocabulary
