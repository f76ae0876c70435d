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
    "dead": "How many of the SAE's features (almost) never fire: on at most one test image.",
    "dead_share": "The share of the SAE's features that are dead.",
    "l0": "How many features fire at once, on average. Fewer is sparser.",
    "explained_variance": "The share of the activations' variance that the SAE rebuilds.",
    "diversity": (
        "How many different features are among the five strongest of some test image. 5 means "
        "that the same five lead on every image."
    ),
    "max_frequency": (
        "The commonest feature's share of all images' five strongest. 0.2 is every image."
    ),
    "gini": (
        "How concentrated an image's strongest feature is on a few patches, from 0 (even) to 1."
    ),
    "monosemanticity": (
        "How alike the images are that a feature fires on, as the CLIP model sees them."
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
        "How far the true class's lead in logits falls when its most active features are switched"
        " off."
    ),
    "margin_drop_attribution": (
        "The fall in the true class's lead, for the features with the largest activation × "
        "gradient."
    ),
    "margin_drop_random": (
        "The fall in the true class's lead for features drawn at random, as a control."
    ),
    "input_norm": "The mean length of the activations that the SAE reads.",
    "bias_ratio": "The length of the SAE's bias over that of its normalized input.",
    "bias_init": (
        "Where the SAE's bias starts: among the model's raw activations, or among the normalized "
        "ones that the SAE reads."
    ),
    "layer": "Which block of the model the SAE reads, from 0.",
    "pca_explained_variance": (
        "The share of the variance that PCA rebuilds from as many numbers as the SAE uses."
    ),
    "train_explained_variance": (
        "The share of the variance that the SAE rebuilds on its training images."
    ),
}
