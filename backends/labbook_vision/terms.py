"""What the report says of a result or setting where it first appears."""

CLASSIFIER_TERMS = {
    "accuracy": "The share of test images that are classified correctly.",
    "cross_entropy": "The loss on the test images. Lower is better.",
    "effective_rank": "Roughly how many dimensions a layer's activations use.",
    "condition_number": (
        "The activations' spread in their widest direction, over that in their narrowest."
    ),
    "residual_norm": "The mean length of a layer's activations.",
    "wd": "Weight decay: how strongly training pulls the model's weights towards zero.",
}
