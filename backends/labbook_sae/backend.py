"""The sae backend. Its methods import torch, so that `--help` needn't."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from labbook.backend import Run, StoredRun, figure, measure
from labbook_sae.config import SaeConfig
from labbook_sae.spec import Spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from labbook_sae.autoencoder import Autoencoder

RESULTS = (  # the headline ones first
    *("dead", "l0", "ce_recovered", "monosemanticity", "explained_variance"),
    *("diversity", "max_frequency", "gini", "recon_ce", "ce_recovered_all_tokens"),
    *("margin_drop", "margin_drop_attribution", "margin_drop_random"),
    *("never_fires", "fires_once", "constant", "monosemanticity_std", "monosemanticity_baseline"),
    *("ce_increase", "kl", "ce_clean", "ce_zero", "val_l0", "val_explained_variance"),
    *(f"{name}_all_tokens" for name in ("recon_ce", "ce_increase", "kl", "ce_clean", "ce_zero")),
    *(f"{name}_patches" for name in ("explained_variance", "l0", "diversity", "max_frequency")),
    *("input_norm", "bias_ratio", "most_common_feature", "gini_skipped", "holdout_images"),
)


class Sae(SaeConfig):
    """A sparse autoencoder on the residual stream of a trained ViT."""

    reports: ClassVar[tuple[str, ...]] = RESULTS
    labels = ("most_common_feature",)

    def train(self, run: Run) -> None:
        from labbook_sae.activations import Activations, training_vectors
        from labbook_sae.training import train
        from labbook_vision.hardware import training_hardware

        assert self.layer is not None
        device, dtype = training_hardware(run, self.precision)
        activations = Activations(run.parent, device, run.steps)
        most = self.buffer_mb * 2**20 // (4 * activations.width)
        vectors, total = training_vectors(
            activations, self.layer, self.tokens, self.views, most, self.seed
        )
        if len(vectors) < total:
            run.say(
                f"Training on {len(vectors):,} of {total:,} vectors; --buffer-mb sets how many."
            )
        run.note(training_vectors=len(vectors))
        features = self.expansion * activations.width
        spec = Spec(
            self.arch,
            activations.width,
            features,
            self.k,
            self.layer,
            self.tokens,
            activations.sha256,
        )
        train(self, spec, vectors, run, dtype)

    @measure()
    def reconstruction(self, run: Run) -> None:
        """L0, explained variance and dead features."""
        from labbook_sae import eval_context, evaluation

        evaluation.reconstruction(run, eval_context.context_of(run))

    @measure()
    def usage(self, run: Run) -> None:
        """Diversity of the images' top five features, and the most common one."""
        from labbook_sae import eval_context, evaluation

        evaluation.usage(run, eval_context.context_of(run))

    @measure()
    def recovery(self, run: Run) -> None:
        """Cross-entropy recovery, with the tokens that the SAE was trained on replaced."""
        from labbook_sae import eval_context, evaluation

        evaluation.recovery(run, eval_context.context_of(run), self.tokens, "")

    @measure()
    def recovery_all_tokens(self, run: Run) -> None:
        """Cross-entropy recovery with every token replaced, as ViT-Prisma computes it."""
        from labbook_sae import eval_context, evaluation

        evaluation.recovery(run, eval_context.context_of(run), "all", "_all_tokens")

    @measure()
    def gini(self, run: Run) -> None:
        """Gini coefficient over patches, and the fit to patch tokens."""
        from labbook_sae import eval_context, evaluation

        evaluation.patches(run, eval_context.context_of(run))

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

    @figure
    def top_images(self, run: StoredRun, feature: int | None = None) -> Figure:
        """Top images with heat maps: of one feature, or of the most and least monosemantic."""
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

    def load(self, run: StoredRun) -> Autoencoder:
        from labbook_sae.checkpoints import from_tensors

        return from_tensors(run.weights())

    def export(self, run: StoredRun, folder: Path) -> None:
        from labbook_sae.checkpoints import write_saelens

        write_saelens(self.load(run), f"labbook/{run.parent.id}", folder)
