"""Exports spare other files, and URLs keep their secrets."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from chaml_core.runtime.errors import ChamlError
from chaml_core.sequences.saved import SequenceModel
from chaml_core.storage.database import connect
from chaml_core.storage.files import folder_digests
from chaml_core.storage.urls import location, without_secrets
from helpers import ROOT

OTHER_TOOLS_MODEL = json.dumps({"format": "layers-model", "format_version": 1, "files": {}})


@pytest.mark.parametrize(
    ("has_model", "name"),
    [(False, "model.json"), (False, "weights.safetensors"), (True, "cities/lyon-events.csv"), (True, ".incoming/a")],
)
def test_an_export_replaces_only_what_its_own_manifest_lists(has_model, name, model, tmp_path):
    if has_model:
        model.save(tmp_path)
        model.save(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(OTHER_TOOLS_MODEL)
    before = folder_digests(tmp_path)
    with pytest.raises(ChamlError, match="would be lost"):
        model.save(tmp_path)
    assert folder_digests(tmp_path) == before


def test_a_sequence_model_replaces_its_own_kind_alone(model, tmp_path):
    stored = SequenceModel.read(ROOT / "tests/stored/sequence-format-1/last-item")
    for _ in range(2):
        stored.export(tmp_path / "sequence")
    model.save(tmp_path / "places")
    with pytest.raises(ChamlError, match="would be lost"):
        stored.export(tmp_path / "places")


@pytest.mark.parametrize(
    "url",
    [
        "https://HIDDEN@host/a.csv",
        "https://me:HIDDEN@host/a.csv",
        "postgresql+psycopg://me:HID/DEN@HIDDEN@host/a.csv",
        "simplecache::https://HIDDEN@host/a.csv",
        *(f"https://host/a.csv?{name}=HIDDEN" for name in ("auth", "jwt", "v=1&access_token", "sig", "sessionid")),
        f"https://host/a.csv?k={'HIDDEN' * 4}",
    ],
)
def test_a_url_with_a_secret_is_refused_and_can_be_shown_without_it(url):
    with pytest.raises(ChamlError) as raised:
        location(url)
    assert "HIDDEN" not in str(raised.value)
    assert without_secrets(f"Call to {url} failed.") == f"Call to {url.partition('://')[0]}://host/a.csv failed."


@pytest.mark.parametrize(
    "url", ["abfs://lake@account/a.csv", "s3://lake/me@home/day=0?/zipcode=1", "https://host:8080/a.csv?format=csv"]
)
def test_a_url_without_a_secret_is_taken(url):
    assert str(location(url)) == url


class AnswersWithItsPath(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path[1:]))

    do_HEAD = do_GET


def test_over_http_only_a_404_is_a_missing_file(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), AnswersWithItsPath) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        root = location(f"http://127.0.0.1:{server.server_port}")
        try:
            assert not (root / "404").exists()
            for status in ("401", "503"):
                with pytest.raises(ChamlError, match=f"status {status}"):
                    (root / status).exists()
                with pytest.raises(ChamlError, match=f"status {status}"):
                    (root / status).download(tmp_path / "file")
        finally:
            server.shutdown()


def test_a_file_that_duckdb_cannot_write_is_named(tmp_path):
    with pytest.raises(ChamlError, match="missing/rows.parquet"), connect() as connection:
        connection.sql("SELECT 1").write_parquet(str(tmp_path / "missing/rows.parquet"))
