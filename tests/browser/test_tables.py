"""The DataFrames against a plain computation from the files, the model and the SAE."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import entropy

import labbook
from labbook.errors import UsageError
from labbook_sae.browser import browse


def plain_codes(db, run, files):
    """[images, tokens, features], with CLS first."""
    book = labbook.open(db)
    sae, vit = book.load(run), book.load(book.stored(run).parent.id)
    mode = "L" if vit.shape.channels == 1 else "RGB"
    images = [Image.open(file).convert(mode).resize((12, 12), Image.BILINEAR) for file in files]
    pixels = torch.tensor(np.stack([np.atleast_3d(each) for each in images])).permute(0, 3, 1, 2)
    stream = list(vit.residuals(vit.preprocess(pixels)))[sae.spec.layer]
    return sae.encode(stream)[0].numpy()


def files_of(found, root):
    paths = {path.name: path for path in root.rglob("*.png")}
    return [paths[name] for name in found.images().query("split != 'own'")["file"]]


@pytest.fixture(scope="module")
def found(lab):
    return browse(lab.sae, images=lab.own, db=lab.db)


@pytest.fixture(scope="module")
def codes(lab, found):
    return plain_codes(lab.db, lab.sae, files_of(found, lab.photos))[:, 1:]


def test_each_features_numbers_leave_out_own_pictures(lab, found, codes):
    table, peaks = found.features(), codes.max(1)
    assert list(table["images"]) == list((peaks > 0).sum(0))
    assert table["rate"].to_numpy() == pytest.approx((peaks > 0).mean(0))
    assert table["patch_rate"].to_numpy() == pytest.approx((codes > 0).mean((0, 1)))
    assert table["max"].to_numpy() == pytest.approx(peaks.max(0), rel=1e-4)
    classes = np.array([file.parent.name for file in files_of(found, lab.photos)])
    assert list(found.images()["class"][:200]) == list(classes)
    for row in table[table["images"] > 0].itertuples():
        column = peaks[:, row.feature]
        assert row.mean == pytest.approx(column[column > 0].mean(), rel=1e-4)
        shares = [column[classes == name].sum() for name in set(classes)]
        assert row.entropy == pytest.approx(entropy(shares, base=2), abs=1e-4)
        assert row.f1 == found.feature_classes(row.feature)["f1"].max()


def test_examples_histograms_and_heat_maps(found, codes):
    feature = int(found.features()["images"].idxmax())
    ids, values = found.images()["image"].to_numpy(), codes[..., feature]
    examples = found.examples(feature)
    assert list(examples.query("band == 'top'")["image"]) == list(
        ids[np.argsort(-values.max(1))[:16]]
    )
    middle = examples.query("band == '25%-50%'")["activation"] / values.max()
    assert len(middle) and middle.between(0.25, 0.5).all()
    for row in examples.itertuples():
        expected = values[list(ids).index(row.image)].reshape(3, 3)
        assert found.heat_map(feature, row.image).to_numpy() == pytest.approx(expected, abs=1e-4)
        assert row.activation == pytest.approx(expected.max(), abs=1e-4)
    for name, counted in {"images": values.max(1), "patches": values}.items():
        expected = np.histogram(counted[counted > 0], 24, (0, values.max()))[0]
        assert list(found.histogram(feature)[name]) == list(expected)


def test_from_a_class_or_an_image_to_features(lab, found):
    table = found.class_features("__proto__")
    assert table["f1"].is_monotonic_decreasing and table["f1"][0] > 0.8
    assert set(table["class"]) == {"__proto__"}
    peaks = plain_codes(lab.db, lab.sae, [lab.own])[0, 1:].max(0)
    table = found.image_features(lab.own.name)
    assert list(table["feature"]) == list(np.argsort(-peaks)[: (peaks > 0).sum()])
    assert table.equals(found.image_features(-1))


def test_the_holdout_comes_first(lab, found):
    holdout = set(found.images().query("split == 'holdout'")["image"])
    only = browse(lab.sae, split="holdout", db=lab.db)
    assert set(only.images()["image"]) == holdout
    assert set(browse(lab.sae, max_images=10, db=lab.db).images()["image"]) < holdout
    assert set(browse(lab.sae, max_images=50, db=lab.db).images()["image"]) > holdout
    recorded = only.run.results("never_fires")[0][1]
    assert (only.features()["images"] == 0).sum() == recorded


def test_codes_that_go_to_disk_in_small_chunks_are_the_same(lab, found, monkeypatch):
    monkeypatch.setattr("labbook_sae.browser.scan.SPOOL_BYTES", 100)
    monkeypatch.setattr("labbook_sae.browser.scan.CODES_AT_ONCE", 1500)
    chunked = browse(lab.sae, images=lab.own, db=lab.db)
    assert chunked.features()["patch_rate"].equals(found.features()["patch_rate"])
    assert np.allclose(chunked.heat_map(5, -1), found.heat_map(5, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("arch", "tokens"),
    [
        ("balanced", "all"),
        ("relu", "cls"),
        ("topk", "patches"),
        ("batchtopk", "cls"),
        ("jumprelu", "patches"),
        ("gated", "all"),
        ("matryoshka", "patches"),
    ],
)
def test_every_architecture_on_its_own_tokens(lab, add_run, arch, tokens):
    run = add_run("sae", "--parent", lab.vit, "--arch", arch, "--tokens", tokens, "--dict-size", 32)
    found = browse(run, max_images=40)
    codes = plain_codes(None, run, files_of(found, lab.photos))
    own = {"cls": codes[:, :1], "patches": codes[:, 1:], "all": codes}[tokens]
    assert own.any() and found.activations().to_numpy() == pytest.approx(own.max(1), abs=1e-4)
    assert ("patch_rate" in found.features()) == (tokens != "cls")
    feature, image = int(codes[0, 1:].max(0).argmax()), int(found.images()["image"][0])
    heat = found.heat_map(feature, image).to_numpy().ravel()
    assert heat == pytest.approx(codes[0, 1:, feature], abs=1e-4)
    assert found.write().exists()


def test_grey_images_take_a_picture_in_colour(lab, add_run, folder):
    random = np.random.default_rng(0)
    images = random.integers(0, 255, (90, 12, 12), dtype=np.uint8)
    np.savez("grey.npz", x_train=images, y_train=np.arange(90) % 2)
    vit = add_run("vit", "--data", "grey.npz")
    run = add_run("sae", "--parent", vit, "--tokens", "patches", "--dict-size", 32)
    colour = next(lab.photos.rglob("*.png"))
    found = browse(run, images=[colour])
    expected = plain_codes(None, run, [colour])[0, 1:].max(0)
    assert found.activations().loc[-1].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert list(found.images()["file"].dropna()) == [colour.name] and found.write().exists()


def test_another_seed_is_matched_by_its_directions(lab):
    table = browse(lab.sae, against=lab.other_seed, db=lab.db).matches()
    ours, theirs = (labbook.open(lab.db).load(run).W_dec for run in (lab.sae, lab.other_seed))
    cosines = torch.cosine_similarity(ours[:, None], theirs[None], dim=2).numpy()
    assert list(table["match"]) == list(cosines.argmax(1))
    assert table["cosine"].to_numpy() == pytest.approx(cosines.max(1), abs=1e-5)
    assert list(table["mutual"]) == list(cosines.argmax(0)[cosines.argmax(1)] == np.arange(48))
    assert table.attrs["by"] == "cosine" and table.attrs["chance"] < table["cosine"].median()


def test_another_model_is_matched_by_correlation_since_its_axes_are_others(lab, codes):
    found = browse(lab.sae, against=lab.other_model, db=lab.db)
    table = found.matches()
    theirs = plain_codes(lab.db, lab.other_model, files_of(found, lab.photos))[:, 1:].max(1)
    with np.errstate(invalid="ignore"):
        correlations = np.corrcoef(codes.max(1).T, theirs.T)[:48, 48:][table["feature"]]
    assert "cosine" not in table and len(table) > 40
    assert list(table["match"]) == list(np.nanargmax(correlations, 1))
    assert table["correlation"].to_numpy() == pytest.approx(np.nanmax(correlations, 1), abs=1e-4)
    assert table.attrs["chance"] < 0.4 < table["correlation"].median()


def test_features_that_never_fire_keep_their_row(lab):
    found = browse(lab.cls, db=lab.db)
    silent = found.features().query("images == 0")
    assert len(found.features()) == 320 and len(silent) >= 120
    assert silent[["mean", "class", "f1", "entropy"]].isna().all(axis=None)
    feature = int(silent.index[0])
    assert found.examples(feature).empty and found.neighbours(feature).empty
    assert found.histogram(feature)["images"].sum() == 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda found: found.examples(48), "no feature 48. Use 0 to 47"),
        (lambda found: found.histogram(-1), "no feature -1"),
        (lambda found: found.image_features("nothing.png"), "not among the images"),
        (lambda found: found.class_features("proto"), 'Did you mean "__proto__"'),
        (lambda found: found.matches(), "no second SAE"),
        (lambda found: found.write("labbook.db"), "no HTML file"),
    ],
)
def test_mistakes(found, call, words):
    with pytest.raises(UsageError, match=words):
        call(found)
