"""Scripts as real processes, and a clean slate for those that run in this one."""

import sys
import textwrap

import pytest

import labbook
from core.conftest import launch, runs, start, until  # noqa: F401
from labbook import file_plugins, plugins
from labbook.tracking import endings, not_kept, session


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch):
    for name in ("SLURM_JOB_ID", "RANK", "LOCAL_RANK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(file_plugins.VARIABLE, "")
    monkeypatch.setattr(plugins, "_registered", {})
    monkeypatch.setattr(not_kept, "_said", set())
    monkeypatch.setattr(session, "_session", session._Session())
    monkeypatch.setattr(endings, "_process", endings._Process())
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "exit", sys.exit)
    yield
    labbook.finish()
    plugins.installed.cache_clear()


@pytest.fixture
def write(folder):
    def save(source, name="train.py"):
        (folder / name).write_text(textwrap.dedent(source))
        return name

    return save


@pytest.fixture
def script(write, launch):  # noqa: F811
    """Run source to its end, check its exit code, and give what it wrote to stderr."""

    def run(source, *args, code=0, **environment):
        process = launch(write(source), *args, **environment)
        _, stderr = process.communicate(timeout=300)
        assert process.returncode == code, stderr
        return stderr

    return run


@pytest.fixture
def shown(cli):
    """Each run as `show --json` has it, oldest first, with its results by name."""

    def read(*args):
        ids = cli("sql", "SELECT id FROM run ORDER BY created", "--json", *args).json
        found = [cli("show", row["id"], "--json", *args).json for row in ids]
        for run in found:
            run["results"] = {each["name"]: each["value"] for each in run["results"]}
        return found

    return read
