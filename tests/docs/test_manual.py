"""The manual's own examples run, and its commands, settings and links exist."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import click
import pandas as pd
import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml_core.pipeline.config import make_config
from chaml_core.runtime.config_layers import parse_assignments
from helpers import ROOT
from pipeline.support import free_port, on_shared_server, serving

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return [code for kind, code in FENCED.findall((ROOT / page).read_text()) if kind == language]


def briefly(example):
    return re.sub(r"(steps[ =])150", r"\g<1>30", example)


def commands_in(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"`(chaml [a-z][^`]*)`", FENCED.sub("", page.read_text()))
    return [shlex.split(line, comments=True) for line in lines if line.startswith("chaml ")]


@each_page
def test_its_commands_flags_and_settings_exist(page):
    for _, name, *words in commands_in(page):
        command = main.get_command(click.Context(main), name)
        assert command, f"chaml {name}"
        flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert {word.strip("[]") for word in words if word.strip("[").startswith("--")} <= flags | {"--help"}, name
        assignments = [value for flag, value in pairwise(words) if flag == "--set"]
        if name == "train" and "example" not in words:  # the plug-in's own tests run its example
            make_config(parse_assignments([one for one in assignments if not re.search("=[A-Z]+$", one)]))


@each_page
def test_its_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCED.sub("", target.read_text()), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}, link


def test_the_tutorial_leads_from_a_file_to_a_served_list(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | on_shared_server(tmp_path / ".chaml").env | {"PATH": path}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (write_events,), (*before, serve, ask) = blocks("docs/tutorial.md", "python"), blocks("docs/tutorial.md", "sh")
    with chdir(tmp_path):
        exec(write_events)
    events = pd.read_csv(tmp_path / "events.csv")
    events[events["city"] >= "Simulated 6"].to_csv(tmp_path / "events.csv", index=False)  # four cities train sooner
    run("bash", "-ec", briefly("".join(before)))
    lists = pd.read_csv(tmp_path / "lists.csv").groupby("request_id")["poi_id"].agg(list)
    assert lists.map(len).to_dict() == {"breakfast": 3, "evening": 3}
    assert lists["breakfast"] != lists["evening"]

    port = free_port()
    with serving(*serve.split()[1:], "--port", port, cwd=tmp_path):
        answer = json.loads(run("bash", "-ec", ask.replace("curl", "curl --noproxy '*'").replace("5001", str(port))))
    assert [place["distance_km"] <= 2 for place in answer["predictions"]] == [True] * 3


def test_the_python_example_recommends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,), names = blocks("docs/serving.md", "python"), {}
    exec(example.replace("steps=150", "steps=2"), names)
    assert names["lists"]["rank"].tolist() == list(range(1, 11))


def test_the_config_and_the_studies_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("events.csv").touch()
    (config,), (grid, search) = blocks("docs/reference.md", "yaml"), blocks("docs/studies.md", "yaml")
    Path("config.yaml").write_text(config)
    printed = {}
    for name, study in {"grid": grid, "search": search}.items():
        Path(f"{name}.yaml").write_text(study)
        options = ["--study", f"{name}.yaml", "--config", "config.yaml", "--dry-run", "--json"]
        result = CliRunner().invoke(main, ["compare", "events.csv", *options])
        assert result.exit_code == 0, result.stderr
        printed[name] = json.loads(result.stdout)
    assert len(printed["grid"]["rows"]) == 4
