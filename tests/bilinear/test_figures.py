"""The pictures, and the arrays behind them."""

import io
import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cosine

from labbook.errors import Unavailable, UsageError
from labbook_bilinear import Bilinear


def pictures(figure):
    return [axes.images[0].get_array() for axes in figure.axes if axes.images]


@pytest.mark.parametrize("name", sorted(set(Bilinear.figures()) - {"similarity"}))
def test_every_figure_draws_colour_images_and_odd_class_names(train, stored, colour, name):
    run = stored(train("--data", colour, "--center", "--measures", "masks"))
    figure = getattr(run.config, name)(run)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert "bilinear-colour" in figure.get_suptitle()


def test_plot_passes_options(cli, train, folder):
    options = ["--set", "classes=1,3", "--set", "top=2"]
    cli("plot", train()["id"], "--figure", "eigenvectors", *options, "--out", "e.png")
    assert (folder / "e.png").read_bytes().startswith(b"\x89PNG")


def test_stored_patterns_are_the_checkpoints_and_outlive_it(train, stored, book):
    run = stored(train())
    patterns = run.config.load(run).decompose().patterns().numpy()
    shutil.rmtree(book.files.folder)
    shown = pictures(run.config.eigenvectors(run))
    for picture, pattern in zip(shown, [*patterns[:, -1], *patterns[:, 0]], strict=True):
        assert abs(np.corrcoef(picture.ravel(), pattern)[0, 1]) > 0.99
    assert len(run.config.spectra(run).axes) == 4
    assert len(run.config.truncation(run).axes[0].lines[0].get_xdata()) == 16
    with pytest.raises(Unavailable, match="checkpoint"):
        run.config.eigenvectors(run, top=2)


def test_all_patterns_draws_any_class_without_the_checkpoint(train, stored, make_data, book):
    data = make_data("bilinear-twelve", classes=12, train=120, test=24)
    run = stored(train("--data", data, "--epochs", 1, "--measures", "all_patterns,resemblance"))
    patterns = run.config.load(run).decompose().patterns().numpy()[:, -1]
    shutil.rmtree(book.files.folder)
    assert 11 not in run.arrays()["spectrum/classes"]
    shown = pictures(run.config.eigenvectors(run, classes="11"))[0]
    assert abs(np.corrcoef(shown.ravel(), patterns[11])[0, 1]) > 0.99
    cosines = run.results("class_cosine")
    assert len(cosines) == 12 * 11 / 2
    for at, value in cosines:
        distance = cosine(patterns[at["class"]], patterns[at["other_class"]])
        assert value == pytest.approx(abs(1 - distance), abs=1e-5)


def test_the_explanation_outlives_the_checkpoint_but_keeps_no_pixels(train, stored, book):
    run = stored(train("--measures", "attack_example"))
    whole = run.config.explanation(run)
    shutil.rmtree(book.files.folder)
    kept = run.config.explanation(run)
    for before, after in zip(whole.axes, kept.axes, strict=True):
        assert before.get_title() == after.get_title()
        assert [bar.get_height() for bar in before.patches] == [
            bar.get_height() for bar in after.patches
        ]
    patterns = [pictures(whole)[index] for index in (1, 3)]
    np.testing.assert_allclose(pictures(kept), patterns, atol=1e-3)
    with pytest.raises(Unavailable, match="checkpoint"):
        run.config.explanation(run, image=79)


def test_a_pattern_is_shown_with_the_sign_of_its_class(train, stored, grey):
    run, arrays = stored(train()), np.load(grey)
    mean = arrays["x_test"][arrays["y_test"] == 2].mean(0)[..., 0]
    for top in (1, 3):
        shown = pictures(run.config.eigenvectors(run, classes="2", top=top))
        assert all((each * mean).sum() > 0 for each in shown[:top])


def test_many_classes_keep_small_arrays_and_draw_from_the_checkpoint(train, stored, make_data):
    data = make_data("bilinear-many", classes=30, channels=3, side=32, train=180, test=30)
    run = stored(train("--data", data, "--epochs", 1, "--skip", "robustness"))
    assert sum(each.nbytes for each in run.arrays().values()) < 35_000
    assert "20 of 30" in run.config.spectra(run).get_suptitle()
    (panel,) = run.config.spectra(run, classes="29").axes
    largest = run.config.load(run).decompose().values[29].max().item()
    assert panel.patches[0].get_data().values.max() == pytest.approx(largest)
    with pytest.raises(UsageError, match="fewer classes"):
        run.config.eigenvectors(run, classes="all", top=2)


def test_colour_patterns_are_shown_by_channel(train, stored, colour):
    run = stored(train("--data", colour))
    together, *channels = pictures(run.config.eigenvectors(run, classes="c, d"))[:4]
    np.testing.assert_allclose(np.stack(channels, -1), 2 * together - 1, atol=1e-6)


def test_the_explanation_shows_an_image_that_was_fooled(train, stored):
    run = stored(train())
    figure = run.config.explanation(run)
    clean, attacked = (figure.axes[row] for row in (0, 3))
    truth = figure.get_suptitle().split("of class ")[1][0]
    assert clean.get_title()[-1] == truth != attacked.get_title()[-1]
    change = attacked.images[0].get_array() - clean.images[0].get_array()
    assert np.abs(change).max() == pytest.approx(0.3, abs=1e-6)


def test_wrong_requests_say_what_to_do(train, stored):
    run, deep = stored(train()), stored(train("--layers", 2))
    with pytest.raises(UsageError, match="no class"):
        run.config.eigenvectors(run, classes="9")
    with pytest.raises(UsageError, match="1 to 8"):
        run.config.eigenvectors(run, top=0)
    with pytest.raises(UsageError, match="to 79"):
        run.config.explanation(run, image=80)
    with pytest.raises(Unavailable, match="--measures masks"):
        run.config.mask_effect(run)
    for name in Bilinear.figures():
        with pytest.raises(Unavailable, match="--layers 1"):
            getattr(deep.config, name)(deep)


def test_figures_say_that_a_final_norm_leaves_no_eigenvectors(train, stored):
    run = stored(train("--final-norm"))
    for name in Bilinear.figures():
        with pytest.raises(Unavailable, match="--no-final-norm"):
            getattr(run.config, name)(run)
