"""The plugin: what labbook can ask of a bilinear run. Each method imports what it needs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from labbook.backend import Run, StoredRun, figure, measure
from labbook_bilinear.config import BilinearConfig
from labbook_bilinear.terms import TERMS
from labbook_vision.terms import CLASSIFIER_TERMS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from labbook_bilinear.model import BilinearMLP


class Bilinear(BilinearConfig):
    """A bilinear MLP for images, explained by the eigenvectors of its weights."""

    terms: ClassVar = CLASSIFIER_TERMS | TERMS
    reports: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "test_loss",
        "train_accuracy",
        "train_test_gap",
        "epoch_mean_accuracy",
        "spectral_mass",
        "mean_spectral_mass",
        "truncated_accuracy",
        "effective_eigenvalues",
        "effective_pixels",
        "rare_pixel_energy",
        "robust_accuracy",
        "mask_accuracy",
        "mask_target_rate",
        "signed_cosine",
        "absolute_cosine",
        "absolute_cosine_margin",
        "cross_width_cosine",
        "class_cosine",
        "logit_fgsm_accuracy",
    )

    def train(self, run: Run) -> None:
        from labbook_bilinear.training import train

        train(self, run)

    def load(self, run: StoredRun) -> BilinearMLP:
        from labbook_bilinear.loading import load_model

        return load_model(run)

    def export(self, run: StoredRun, folder: Path) -> None:
        from labbook_bilinear.loading import export_model

        export_model(run, folder)

    @measure()
    def accuracy(self, run: Run) -> None:
        """Accuracy of the final weights on clean test and training images, and the gap."""
        from labbook_bilinear.measures import accuracy

        accuracy(run)

    @measure()
    def spectrum(self, run: Run) -> None:
        """Spectral mass, truncated accuracy, and the sparsity of eigenvalues and patterns."""
        from labbook_bilinear.measures import spectrum

        spectrum(run)

    @measure()
    def robustness(self, run: Run) -> None:
        """Accuracy under FGSM, under PGD, and under the worse of them for each image."""
        from labbook_bilinear.measures import robustness

        robustness(run)

    @measure(default=False)
    def masks(self, run: Run) -> None:
        """The effect of adversarial masks built from the weights, and of permuted ones."""
        from labbook_bilinear.measures import masks

        masks(run)

    @measure(default=False)
    def logit_attack(self, run: Run) -> None:
        """Accuracy under the study's own FGSM, which lowers the true class's logit."""
        from labbook_bilinear.measures import logit_attack

        logit_attack(run)

    @measure(default=False)
    def resemblance(self, run: Run) -> None:
        """How alike the top eigenvectors of every two classes are."""
        from labbook_bilinear.measures import resemblance

        resemblance(run)

    @measure(default=False)
    def all_patterns(self, run: Run) -> None:
        """Keep every class's two outermost eigenvectors, to draw them without the checkpoint."""
        from labbook_bilinear.measures import all_patterns

        all_patterns(run)

    @measure(default=False)
    def attack_example(self, run: Run) -> None:
        """Keep what the explanation figure needs, apart from the image itself."""
        from labbook_bilinear.attack_example import attack_example
        from labbook_bilinear.loading import load_holdout, load_model

        attack_example(run, load_model(run), load_holdout(run)).keep(run)

    @measure(peers=True)
    def stability(self, run: Run) -> None:
        """Cosines between this run's eigenvectors and those of other seeds and widths."""
        from labbook_bilinear.stability import stability

        stability(run)

    @figure
    def eigenvectors(self, run: StoredRun, classes: str = "", top: int = 1) -> Figure:
        """Each class's most positive and most negative eigenvectors, as patterns of pixels."""
        from labbook_bilinear.figures.eigenvectors import eigenvectors

        return eigenvectors(run, classes, top)

    @figure
    def spectra(self, run: StoredRun, classes: str = "", top: int = 40) -> Figure:
        """Each class's `top` eigenvalues, by magnitude."""
        from labbook_bilinear.figures.charts import spectra

        return spectra(run, classes, top)

    @figure
    def truncation(self, run: StoredRun) -> Figure:
        """Accuracy against the number of eigenvectors kept for each class."""
        from labbook_bilinear.figures.charts import truncation

        return truncation(run)

    @figure
    def similarity(self, run: StoredRun, sign: str = "positive") -> Figure:
        """Signed and absolute cosine by rank, across seeds and widths, with 90% intervals."""
        from labbook_bilinear.figures.charts import similarity

        return similarity(run, sign)

    @figure
    def mask_effect(self, run: StoredRun, pixels: str = "all") -> Figure:
        """Accuracy and targeted errors under masks on "all" or "rare" pixels, with controls."""
        from labbook_bilinear.figures.charts import mask_effect

        return mask_effect(run, pixels)

    @figure
    def explanation(self, run: StoredRun, image: int = -1) -> Figure:
        """A test image, clean against attacked by PGD; by default the first that PGD fools."""
        from labbook_bilinear.figures.explanations import explanation

        return explanation(run, image)

    @figure
    def contributions(self, run: StoredRun, image: int = 0) -> Figure:
        """The eigenvectors that speak most for and against a test image's top three classes."""
        from labbook_bilinear.figures.explanations import contributions

        return contributions(run, image)
