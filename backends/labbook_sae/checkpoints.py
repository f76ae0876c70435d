"""An autoencoder as tensors: labbook's own checkpoints, and the folder that SAELens loads."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from labbook_sae.architectures import ARCHITECTURES, BatchTopK, Gated, JumpRelu
from labbook_sae.autoencoder import Autoencoder
from labbook_sae.balanced import Balanced
from labbook_sae.spec import Spec
from labbook_vision.state import from_json_tensor, json_tensor


def to_tensors(sae: Autoencoder) -> dict[str, Tensor]:
    """A checkpoint that is complete in itself: the weights, and the spec as JSON bytes."""
    facts = asdict(sae.spec)
    if sae.spec.hook is None:  # as in labbook 0.1, so that retraining its runs gives their hashes
        del facts["hook"]
    spec = json_tensor(facts)
    return {name: value.cpu() for name, value in sae.state_dict().items()} | {"spec": spec}


def from_tensors(tensors: dict[str, Tensor]) -> Autoencoder:
    """The frozen autoencoder in a checkpoint."""
    spec = Spec(**from_json_tensor(tensors["spec"]))
    sae = Balanced(spec) if spec.arch == "balanced" else ARCHITECTURES[spec.arch](spec)
    sae.load_state_dict({name: value for name, value in tensors.items() if name != "spec"})
    return sae.eval().requires_grad_(False)


def write_saelens(sae: Autoencoder, model_name: str, folder: Path) -> None:
    """Write cfg.json and sae_weights.safetensors, for `sae_lens.SAE.load_from_disk`."""
    spec = sae.spec
    weights = {"W_enc": sae.W_enc, "b_enc": sae.b_enc, "W_dec": sae.W_dec, "b_dec": sae.b_dec}
    kind: dict[str, object] = {"architecture": "standard"}
    if isinstance(sae, Gated):
        kind = {"architecture": "gated"}
        weights |= {"b_gate": weights.pop("b_enc"), "b_mag": sae.b_mag, "r_mag": sae.r_mag}
    elif isinstance(sae, JumpRelu | BatchTopK):
        kind = {"architecture": "jumprelu"}
        weights["threshold"] = sae.threshold.expand(spec.features)
    elif spec.arch in ("topk", "balanced"):
        kind = {"architecture": "topk", "k": spec.k, "rescale_acts_by_decoder_norm": False}
    config = kind | {
        "d_in": spec.width,
        "d_sae": spec.features,
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none" if isinstance(sae, Balanced) else "layer_norm",
        "reshape_activations": "none",
        "metadata": {
            "sae_lens_version": "6.0.0",  # without one, SAELens converts the file as a legacy one
            "model_name": model_name,
            "model_sha256": spec.model,
            "hook_name": f"blocks.{spec.layer}.{spec.hook or 'hook_resid_post'}",
            "tokens": spec.tokens,
            "trained_as": spec.arch,
        },
    }
    (folder / "cfg.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    contiguous = {name: value.contiguous() for name, value in weights.items()}
    save_file(contiguous, folder / "sae_weights.safetensors")
