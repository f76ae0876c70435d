"""The sae backend. Its methods import torch, so that `--help` needn't."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from labbook.backend import Run, StoredRun, figure, measure
from labbook.errors import Unavailable
from labbook_sae.config import SaeConfig
from labbook_sae.results import HEADLINE, RESULTS, TERMS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from labbook_sae.autoencoder import Autoencoder


class Sae(SaeConfig):
    """A sparse autoencoder on a trained ViT or a frozen pretrained model."""

    reports: ClassVar[tuple[str, ...]] = RESULTS
    headline: ClassVar = HEADLINE
    terms: ClassVar = TERMS
    pilots: ClassVar = {"dead": {"arch": "relu"}}  # the default SAE keeps its features alive
    labels = ("most_common_feature",)
    commands: ClassVar = {
        "labbook browse {run} --out features.html": (
            "Browse every feature with its top images. The page holds images of the data."
        )
    }
    counts: ClassVar = {
        "dead": "dead features",
        "l0": "active features per vector",
        "diversity": "different top features",
        "features": "features",
    }

    def train(self, run: Run) -> None:
        from labbook_sae.training import train_run

        train_run(self, run)

    def fetch(self, run: StoredRun, asked: Collection[str]) -> None:
        run.parent.config.fetch(run.parent, ())
        if "monosemanticity" in asked:
            from labbook_sae import clip

            clip.fetch()

    def clean_up(self, run: StoredRun) -> None:
        if not run.siblings(unfinished=True):
            from labbook_vision.activations import release

            release(run.parent)

    @measure()
    def reconstruction(self, run: Run) -> None:
        """L0, explained variance and dead features."""
        from labbook_sae import eval_context, evaluation

        evaluation.reconstruction(run, eval_context.context_of(run))

    @measure()
    def controls(self, run: Run) -> None:
        """The share of dead features, and the variance explained by PCA and in training."""
        from labbook_sae import controls, eval_context

        controls.controls(run, eval_context.context_of(run))

    @measure()
    def usage(self, run: Run) -> None:
        """Diversity of the images' top five features, and the most common one."""
        from labbook_sae import eval_context, evaluation

        evaluation.usage(run, eval_context.context_of(run))

    @measure()
    def recovery(self, run: Run) -> None:
        """How much of the model's output survives when the SAE's own tokens are replaced."""
        from labbook_sae import eval_context, evaluation

        context = eval_context.context_of(run)
        evaluation.recovery(run, context, context.sae.spec.tokens, "")

    @measure()
    def recovery_all_tokens(self, run: Run) -> None:
        """The same with every token replaced, as ViT-Prisma computes it."""
        from labbook_sae import eval_context, evaluation

        self._need_patches(run)
        evaluation.recovery(run, eval_context.context_of(run), "all", "_all_tokens")

    @measure()
    def gini(self, run: Run) -> None:
        """Gini coefficient over patches, and the fit to patch tokens."""
        from labbook_sae import eval_context, evaluation

        self._need_patches(run)
        evaluation.patches(run, eval_context.context_of(run))

    @measure()
    def probing(self, run: Run) -> None:
        """How well 1, 2 or 5 features tell a class, beside neurons, PCA and random features."""
        from labbook_sae import controls, eval_context

        controls.sparse_probing(run, eval_context.context_of(run))

    @measure()
    def monosemanticity(self, run: Run) -> None:
        """How alike each feature's images are to CLIP ViT-B/32."""
        from labbook_sae import eval_context, evaluation

        evaluation.monosemanticity(run, eval_context.context_of(run))

    @measure(default=False)
    def ablation(self, run: Run) -> None:
        """Fall in each class's logit margin without its top features."""
        from labbook_sae import ablation, eval_context

        ablation.ablation(run, eval_context.context_of(run))

    @measure(default=False)
    def validation(self, run: Run) -> None:
        """L0 and explained variance on the SAE validation split, for choosing settings."""
        from labbook_sae import eval_context, evaluation

        evaluation.validation(run, eval_context.context_of(run))

    @measure(default=False, peers=True)
    def agreement(self, run: Run) -> None:
        """The share of features that the sweep's other seeds find too, beside chance."""
        from labbook_sae.agreement import agreement

        agreement(run)

    @figure
    def top_images(self, run: StoredRun, feature: int | None = None) -> Figure:
        """The images that features fire on most: of one feature, or of six that stand out."""
        from labbook_sae import figures

        if feature is not None:
            return figures.one_feature(run, feature)
        scored = run.results("monosemanticity")
        return figures.extreme_features(run) if scored else figures.active_features(run)

    @figure
    def feature_scores(self, run: StoredRun) -> Figure:
        """The features' monosemanticity scores, beside that of an uninformative feature."""
        from labbook_sae import figures

        return figures.score_histogram(run)

    def _need_patches(self, run: Run) -> None:
        """The paper applies a CLS autoencoder to patches, so with its split that is not refused."""
        if self.tokens == "cls" and self.split == "train" and not run.requested:
            raise Unavailable("This SAE never saw a patch. To compute it anyway, use --measures.")

    def load(self, run: StoredRun) -> Autoencoder:
        from labbook_sae.checkpoints import from_tensors

        return from_tensors(run.weights())

    def export(self, run: StoredRun, folder: Path) -> None:
        from labbook_sae.checkpoints import write_saelens

        write_saelens(self.load(run), f"labbook/{run.parent.id}", folder)
