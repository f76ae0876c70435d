"""`labbook browse`: what it writes, what it says, and what it refuses."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labbook_sae.browser.gallery import THUMBNAIL_BYTES, thumbnail


def content_of(path):
    text = Path(path).read_text(encoding="utf-8")
    return json.loads(re.search(r'id="content">(.*?)</script>', text, re.S)[1])


def test_it_says_whose_images_the_page_shows_and_leaves_out_all_paths(cli, lab):
    before = lab.db.read_bytes()
    said = cli("browse", lab.sae[:5], "--db", lab.db, "--image", lab.own, "--out", "new/f.html")
    notice = content_of("new/f.html")["notice"]
    assert '200 of your images from "photos" and 1 picture that you added' in notice
    assert notice in said.stdout and "48 features over 200 images" in said.stdout
    text = Path("new/f.html").read_text(encoding="utf-8")
    assert "secret-folder" not in text and "<img src=x" not in text
    assert lab.db.read_bytes() == before


def test_each_thumbnail_is_stored_once_also_for_two_models(cli, lab):
    facts = cli("browse", lab.sae, "--against", lab.other_model, "--db", lab.db, "--json").json
    assert (facts["against"], facts["images"]) == (lab.other_model, 200)
    assert facts["bytes"] == Path("features.html").stat().st_size
    stored = content_of("features.html")["thumbnails"]
    shown = [Image.open(io.BytesIO(base64.b64decode(each))).tobytes() for each in stored]
    assert sorted(shown) == sorted(Image.open(each).tobytes() for each in lab.photos.rglob("*.png"))


@pytest.mark.parametrize("side", [64, 224, 518])
def test_even_noise_makes_a_small_thumbnail(side):
    noise = np.random.default_rng(0).integers(0, 256, (3, side, side), dtype=np.uint8)
    assert len(thumbnail(noise)) <= THUMBNAIL_BYTES


def test_without_a_run_it_takes_the_newest_sae(cli, lab, folder):
    newest = cli("ls", "--where", "backend = sae", "--db", lab.db, "--json").json[-1]["id"]
    assert cli("browse", "--max-images", 4, "--db", lab.db, "--json").json["run"] == newest
    (folder / "other.csv").write_text("lr,loss\n1,0.5\n")
    cli("import", "other.csv", "--backend", "net", "--metrics", "loss")
    assert "labbook run sae" in cli("browse", code=2).stderr


def test_a_folder_of_pictures(cli, lab):
    folder = lab.photos / "__proto__"
    assert (
        cli("browse", lab.sae, "--db", lab.db, "--image", folder, "--json").json["own_images"] == 50
    )


def test_a_file_name_that_is_no_utf_8(cli, lab):
    name = os.fsdecode(b"caf\xe9.jpg")
    shutil.copy(lab.own, name)
    cli("browse", lab.sae, "--db", lab.db, "--image", name)
    assert content_of("features.html")["images"]["name"][-1] == "caf\ufffd.jpg"


def test_cached_images_serve_when_their_files_are_gone(cli, lab, add_run):
    shutil.copytree(lab.photos, "moved", ignore=shutil.ignore_patterns("* 7.png"))
    run = add_run("sae", "--parent", add_run("vit", "--data", "moved"))
    shutil.rmtree("moved")
    facts = cli("browse", run, "--json").json
    assert facts["images"] == 199 and "file names" not in facts["notice"]


@pytest.fixture
def refused(cli, monkeypatch):
    """The one line of a command that fails before the model has run, and writes nothing."""

    def call(*args, code=2):
        with monkeypatch.context() as patch:
            patch.setattr("labbook_vit.trained.TrainedVit.activations", None)
            message = cli("browse", *args, code=code).stderr
        assert "\n" not in message.strip() and not list(Path().glob("*.html*"))
        return message

    return call


def test_mistakes_in_the_command(refused, lab, monkeypatch):
    monkeypatch.setenv("LABBOOK_DB", str(lab.db))
    Path("broken.png").write_bytes(lab.own.read_bytes()[:40])
    Path("empty").mkdir()
    assert "is not an SAE" in refused(lab.vit)
    assert "is not an SAE" in refused(lab.sae, "--against", lab.vit)
    assert "There is no run" in refused("zzzzzzzzzz")
    assert "itself" in refused(lab.sae, "--against", lab.sae)
    assert "There is no image gone.png" in refused(lab.sae, "--image", "gone.png")
    assert "holds no images" in refused(lab.sae, "--image", "empty")
    assert "broken.png can't be read" in refused(lab.sae, "--image", "broken.png", code=1)
    assert "Use 2 to 20,000" in refused(lab.sae, "--max-images", 0)
    assert "no HTML file" in refused(lab.sae, "--out", lab.db)
    assert "Can't write" in refused(lab.sae, "--out", "broken.png/f.html", code=1)
    monkeypatch.setattr("labbook_sae.browser.opening.MAX_ACTIVATIONS", 4800)
    assert "Use --max-images 100" in refused(lab.sae)
    monkeypatch.setattr("labbook_sae.browser.opening.MAX_PATCHES", 90)
    assert "a page can hold 10 features" in refused(lab.sae)


def test_against_an_sae_of_another_width_or_data(refused, lab, add_run):
    wide = add_run("sae", "--parent", lab.vit, "--hook", "mlp.fc1", "--dict-size", 32)
    assert "width 64" in refused(lab.sae, "--against", wide)
    shutil.copytree(lab.photos, "fewer")
    next(Path("fewer").rglob("*.png")).unlink()
    elsewhere = add_run("sae", "--parent", add_run("vit", "--data", "fewer"))
    assert 'other data ("fewer")' in refused(lab.sae, "--against", elsewhere)


def test_a_lab_book_without_its_checkpoints(refused, lab):
    shutil.copy(lab.db, "labbook.db")
    assert f"labbook run sae --from {lab.sae} --again" in refused(lab.sae, code=1)


def test_the_saes_of_an_earlier_release(cli, folder):
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "books" / "0.1.0.zip", folder)
    cli("data", "add", "images", "images.npz")
    runs = cli("ls", "--where", "backend=sae", "--json").json
    facts = cli("browse", runs[0]["id"], "--against", runs[-1]["id"], "--json").json
    assert (facts["features"], facts["images"]) == (16, 120) and facts["never_fire"] < 16


def test_help_imports_no_torch():
    code = "import sys, labbook_sae.browser.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
