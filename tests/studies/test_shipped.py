"""The report of the lab book that comes with the repository."""

import html
import re
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

pytestmark = pytest.mark.slow

SHIPPED = Path(__file__).parents[2] / "labbook.db"
NEEDS_MORE = re.compile(
    r"(?:Why\?</summary>\s*<p[^>]*>|checkpoint is not here)[^<]*</p>\s*<pre[^>]*><code>(.*?)</code>"
)
"""The commands that the report says need checkpoints or data, which a clone lacks."""


def test_it_opens_with_its_findings_and_every_command_works(cli, book, monkeypatch):
    shutil.copy(SHIPPED, book.path)
    # Other tests render figures. Here it would take most of the time, and show nothing more.
    monkeypatch.setattr(Figure, "savefig", lambda *args, **settings: None)
    monkeypatch.setattr("labbook_vision.data.download.fetch", lambda *args: pytest.fail("download"))
    cli("report")
    page = Path("report.html").read_text()

    titles = re.findall('<article class="finding">\n<h3>(.*?)<', page)
    assert len(titles) == 5
    assert "feature collapse" in titles[0]
    assert not any(title.startswith("Tested:") for title in titles)

    commands = re.findall('<pre class="command"><code>(.*?)</code>', page, re.DOTALL)
    refused = NEEDS_MORE.findall(page)
    assert len(commands) > 150
    assert 0 < len(refused) < 10
    for command in dict.fromkeys(commands):
        words = shlex.split(html.unescape(command))[1:]
        assert words[0] != "study", command  # which the report offers for sweeps that have not run
        if command in refused:
            assert re.search("checkpoint|data set", cli(*words, code=1).stderr), command
        else:
            assert cli(*words, "--json").json, command
    assert book.path.read_bytes() == SHIPPED.read_bytes()
