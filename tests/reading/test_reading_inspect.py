"""`chaml inspect`, and the flags of every command that reads."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from reading.support import HEADER, ROWS


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)], catch_exceptions=False)


def test_json_is_one_object_and_needs_no_heavy_library(save):
    script = (
        "import sys; from chaml.flows.cli.main import main; main(standalone_mode=False); "
        "sys.exit(', '.join({'prefect', 'mlflow', 'torch'} & set(sys.modules)) or None)"
    )
    path = save([HEADER, *ROWS, ROWS[0]])
    report = json.loads(subprocess.check_output([sys.executable, "-c", script, "inspect", path, "--json"]))
    assert (report["events"], report["users"], report["places"]) == (4, 3, 3)
    assert (report["first"], report["last"]) == ("2012-04-03T18:00:09Z", "2012-12-01T23:59:59Z")
    assert report["dropped"] == {"duplicate": 1}
    sizes = [(city["name"], city["events"], city["users"], city["places"], city["role"]) for city in report["cities"]]
    assert sizes == [("Tokyo", 3, 2, 2, "unused"), ("New York", 1, 1, 1, "unused")]
    assert report["files"][0]["columns"] == {role: role for role in HEADER}
    assert report["warnings"][0].startswith("No city is large enough to train on.")


def test_text_shows_columns_zone_losses_and_roles(save):
    rows = [
        [f"u{user}", f"p{(user + day) % 5}", f"2012-04-{day:02} 10:00:00", *point, city]
        for city, point, users in [
            ("Tokyo", (35.68, 139.76), 9),
            ("Osaka", (34.69, 135.5), 6),
            ("Oslo", (59.9, 10.7), 1),
        ]
        for user in range(users)
        for day in range(1, 21)
    ]
    output = inspect(save([["User ID", *HEADER[1:6]], *rows, rows[0]])).stdout
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert {"user_id User ID", "Tokyo 180 9 5 base", "Osaka 120 6 5 target"} <= set(lines)
    assert "Oslo 20 1 5 unused: 1 of 1 users" in "\n".join(lines)
    assert "read as UTC" in output and "Rows dropped: 1 duplicate" in output


def test_control_characters_do_not_reach_the_terminal(save):
    assert "To\\x1b[2Jkyo" in inspect(save([HEADER, [*ROWS[0][:5], "To\x1b[2Jkyo", "Bar"]])).stdout


def test_flags_reach_the_reader(tmp_path, save):
    events = save("Wer;poi_id;time\nЯ;p;04/03/2012 03:00\nЯ;q;04/03/2012 04:00\n", encoding="cp1251")
    places = save("poi_id,lat,lon\np,35.68,139.76\n", "places.csv")
    flags = ["--places", places, "--city", "007", "--column", "user_id=Wer", "--encoding", "cp1251"]
    flags += ["--time-format", "%m/%d/%Y %H:%M", "--timezone", "local", "--rejects", tmp_path / "rejects.csv"]
    report = json.loads(inspect(events, "--json", *flags).stdout)
    assert (report["first"], report["cities"][0]["name"]) == ("2012-04-02T18:00:00Z", "007")
    assert ",3,unlisted_place," in (tmp_path / "rejects.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "no such file"),
        (["--column", "user_id"], "write ROLE=NAME"),
        (["--radius-km", "nan"], "give a number"),
        (["--max-bad-share", "25"], "--max-bad-share"),
        (["--city", " "], "--city is empty"),
    ],
)
def test_mistake_exits_with_2_and_a_message(clean, arguments, cause):
    result = inspect(clean, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
