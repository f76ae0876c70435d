"""The names of an SAE's results, which of them lead, and what the report says they mean."""

HEADLINE = {
    "explained_variance": ("pca_explained_variance", "train_explained_variance"),
    "l0": (),
    "dead": ("features", "dead_share"),
    "ce_recovered": ("ce_clean", "recon_ce", "ce_zero"),
    "embedding_recovered": ("embedding_cosine", "embedding_cosine_zero"),
    "probe_accuracy": ("probe_accuracy_neurons", "probe_accuracy_pca", "probe_accuracy_random"),
    "monosemanticity": ("monosemanticity_baseline",),
    "shared_features": ("shared_features_chance",),
}
RECOVERY = ("recon_ce", "ce_increase", "kl", "ce_clean", "ce_zero")
EMBEDDING = ("embedding_recovered", "embedding_cosine", "embedding_cosine_zero")
RESULTS = (  # in the order of their importance
    *("dead", "l0", "ce_recovered", "monosemanticity", "explained_variance"),
    *("diversity", "max_frequency", "gini", "recon_ce", "ce_recovered_all_tokens"),
    *("margin_drop", "margin_drop_attribution", "margin_drop_random"),
    *("probe_accuracy", "shared_features", "dead_share", *EMBEDDING),
    *("never_fires", "fires_once", "constant", "monosemanticity_std", "monosemanticity_baseline"),
    *("ce_increase", "kl", "ce_clean", "ce_zero", "val_l0", "val_explained_variance"),
    *("features", *HEADLINE["explained_variance"], *HEADLINE["probe_accuracy"]),
    *("shared_features_chance", "matched_cosine", "matched_cosine_chance"),
    *(f"{name}_all_tokens" for name in (*RECOVERY, *EMBEDDING)),
    *(f"{name}_patches" for name in ("explained_variance", "l0", "diversity", "max_frequency")),
    *("input_norm", "bias_ratio", "most_common_feature", "gini_skipped", "holdout_images"),
)
TERMS = {
    "dead": (
        "How many of the SAE's features (almost) never fire: they respond to at most one test "
        "image."
    ),
    "never_fires": "How many of the SAE's features fire on no test image at all.",
    "features": "How many features the SAE has, dead ones included.",
    "dead_share": "The share of the SAE's features that are dead.",
    "l0": "How many features fire at once, on average. Fewer is sparser.",
    "explained_variance": (
        "How well the SAE rebuilds the model's activations, as a share of their variance. 1 is "
        "perfect."
    ),
    "diversity": (
        "Take each test image's five strongest features. This is how many different features "
        "that gives: 5 if every image has the same five."
    ),
    "max_frequency": (
        "Take each test image's five strongest features. This is the commonest feature's share of "
        "them: 0.2 if it is among the five on every image."
    ),
    "gini": (
        "Whether an image's strongest feature fires evenly all over the image (0), or on a single "
        "patch (near 1)."
    ),
    "monosemanticity": (
        "Whether a feature stands for one thing: how alike the images are that it fires on, as "
        "judged by the CLIP model. Higher is more alike."
    ),
    "ce_recovered": (
        "How much of the model's performance is left when the SAE's output replaces its "
        "activations. 1 is all of it, and 0 is no better than zeroing them."
    ),
    "ce_recovered_all_tokens": (
        "How much of the model's performance is left when the SAE's output replaces the "
        "activations of every token. 1 is all of it."
    ),
    "recon_ce": "The model's cross-entropy loss when the SAE's output replaces its activations.",
    "ce_clean": "The model's own cross-entropy loss, without the SAE.",
    "ce_increase": "The cross-entropy loss that the SAE adds to the model's own.",
    "embedding_recovered": (
        "How much of the model's final embedding is left when the SAE's output replaces its "
        "activations."
    ),
    "probe_accuracy": "How well a few features tell a class from the rest. 0.5 is chance.",
    "shared_features": "The share of features that an SAE with another seed finds too.",
    "margin_drop": (
        "Switch off a class's most active features. This is how far the right answer's lead over "
        "the next best falls, in logits."
    ),
    "margin_drop_attribution": (
        "How far the right answer's lead falls without the features that add most to it "
        "(by activation × gradient)."
    ),
    "margin_drop_random": (
        "How far the right answer's lead falls without some random features, as a control."
    ),
    "input_norm": "The mean length of the activations that the SAE reads.",
    "bias_ratio": (
        "How large the SAE's bias is beside its input. Far above 1, the bias drowns the input, "
        "and all images look alike to the SAE."
    ),
    "bias_init": (
        "How the SAE's bias is set before training: from the model's raw activations, or from "
        "normalized ones, which are what the SAE reads."
    ),
    "layer": "Which block of the model the SAE reads, from 0.",
    "pca_explained_variance": (
        "A control: the explained variance of PCA, with as many components as the SAE has features "
        "firing at once."
    ),
    "train_explained_variance": (
        "The explained variance on the training images. Far above the test value, the SAE overfits."
    ),
}
