import numpy as np
import pytest

from labbook.backend import Data
from labbook_vision.data import identify, load, mirror_pairs, signs
from labbook_vision.data.sign_faces import FACES, draw_face


@pytest.fixture
def few_signs(monkeypatch):
    monkeypatch.setattr(signs, "PER_CLASS", 8)
    monkeypatch.setattr(signs, "HOLDOUT_PER_CLASS", 2)


def test_signs_are_synthetic_and_drawn_once(few_signs, folder, capsys, monkeypatch):
    (folder / "signs").mkdir()
    source = identify("signs")
    assert source.data == Data("signs", signs.FINGERPRINT, synthetic=True)
    assert (len(source.class_names), source.channels, source.native_size) == (17, 3, None)
    assert "--data ./signs" in capsys.readouterr().err
    monkeypatch.delattr(signs, "draw")
    assert identify("signs") == source
    assert load(source.data).images.shape == (17 * 8, 3, 32, 32)


def test_every_size_shows_the_same_pictures(few_signs):
    data = Data("signs", signs.FINGERPRINT, synthetic=True)  # as from a colleague's lab book
    small, large = load(data, 28).images, load(data, 56).images
    halved = large.reshape(-1, 3, 28, 2, 28, 2).mean((3, 5))
    assert np.abs(halved - small).mean((1, 2, 3)).max() < 6


def test_the_pictures_never_change():
    """The fingerprint promises so, up to rounding: other pictures need a new `DRAWING`."""
    brightness = signs.draw(170)[::34].mean((1, 2, 3))
    assert brightness == pytest.approx([94.5, 148.2, 65.0, 21.0, 50.1], abs=0.5)


def test_a_flip_turns_exactly_the_mirror_pairs_into_each_other():
    faces = {name: np.asarray(draw_face(name, 1, 32), dtype=float) for name in FACES}
    nearest = {
        name: min(faces, key=lambda other: np.abs(face[:, ::-1] - faces[other]).mean())
        for name, face in faces.items()
    }
    found = {
        (name, other) for name, other in nearest.items() if name < other and nearest[other] == name
    }
    assert found == set(mirror_pairs(list(FACES)))
    assert len(found) == 2


@pytest.mark.slow
def test_signs_can_be_learned_but_are_not_trivial():
    images = load(identify("signs").data, 16)
    train, holdout = images.split("vit_train"), images.split("holdout")
    assert np.bincount(images.labels[holdout]).tolist() == [100] * 17
    x = np.array(images.images, dtype=float).reshape(len(images.labels), -1)
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    weights = np.linalg.lstsq(x[train], np.eye(17)[images.labels[train]], rcond=1e-8)[0]
    assert 0.5 < ((x[holdout] @ weights).argmax(1) == images.labels[holdout]).mean() < 0.9
