"""The names of timm's pretrained models, and their weights."""

import timm
from timm.models import PretrainedCfg

from labbook.errors import UsageError
from labbook_vision import hub

WEIGHTS = "model.safetensors"


def full_name(name: str) -> str | None:
    """A registered name with its tag, so that both spellings make the same run."""
    name = name.removeprefix("timm/")
    if name in timm.list_pretrained():
        return name
    if "." not in name and timm.is_model_pretrained(name):
        return f"{name}.{description(name).tag}"
    return None


def transformer_names() -> list[str]:
    """The names to suggest for a misspelt one."""
    return [name for name in timm.list_pretrained() if "vit_" in name or "deit" in name]


def description(name: str) -> PretrainedCfg:
    """Where a model's weights are, and how its images are prepared."""
    found = timm.get_pretrained_cfg(name)
    assert found is not None
    return found


def weights_file(name: str) -> str:
    """The safetensors file, from Hugging Face or its local cache."""
    repository = description(name).hf_hub_id
    if not repository:
        raise UsageError(f'"{name}" has no weights on Hugging Face. Choose another model.')
    return hub.fetch(repository, WEIGHTS, name)
