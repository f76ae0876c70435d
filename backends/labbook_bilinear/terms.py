"""What the report says of a result or setting where it first appears."""

TERMS = {
    "train_test_gap": "Accuracy on the training images less that on the test images: overfitting.",
    "spectral_mass": "The share of a class's squared eigenvalues that lies in its top five.",
    "mean_spectral_mass": (
        "The share of a class's squared eigenvalues that lies in its top five, averaged over "
        "classes."
    ),
    "truncated_accuracy": (
        "The share of test images classified correctly when each class keeps only its k strongest"
        " eigenvectors."
    ),
    "effective_eigenvalues": "Roughly how many eigenvectors a class uses.",
    "effective_pixels": "Roughly how many pixels the top eigenvectors use.",
    "rare_pixel_energy": (
        "The share of the top eigenvectors' weight that lies on pixels which are almost always "
        "dark."
    ),
    "robust_accuracy": (
        "The share of test images that are still classified correctly under an attack."
    ),
    "absolute_cosine": (
        "How alike an eigenvector is in models with different seeds: 1 is the same, up to its sign."
    ),
    "signed_cosine": (
        "How alike an eigenvector is in models with different seeds, counting its arbitrary sign."
    ),
    "cross_width_cosine": "How alike the top eigenvector is at two widths: 1 is the same.",
    "class_cosine": "How alike the top eigenvectors of two classes are: 1 is the same.",
    "logit_fgsm_accuracy": (
        "The share of test images that survive one step against the true class's logit alone."
    ),
    "noise": "How much random noise is added to the training images.",
    "attack": "The attack that the model is trained against: FGSM takes one step, and PGD many.",
}
