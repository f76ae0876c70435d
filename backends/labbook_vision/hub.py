"""Weights from Hugging Face."""

import huggingface_hub

from labbook import downloads
from labbook.errors import Unavailable

PATIENCE_SECONDS = 5


def cached(repository: str, file: str) -> str | None:
    """The file's path if this machine has it already. This never uses the network."""
    path = huggingface_hub.try_to_load_from_cache(repository, file)
    return path if isinstance(path, str) else None


def download(repository: str, file: str, advice: str) -> str:
    """Fetch a file and return its path. A failure comes within seconds, and ends with `advice`."""
    downloads.check(f"the weights of {repository}")
    try:
        # The download retries for minutes, so first see whether the hub answers at all.
        url = huggingface_hub.hf_hub_url(repository, file)
        huggingface_hub.get_hf_file_metadata(url, timeout=PATIENCE_SECONDS)
        return huggingface_hub.hf_hub_download(repository, file)
    except Exception as error:  # the hub's errors have no common base, and change with its client
        raise Unavailable(
            f"The weights of {repository} could not be downloaded from Hugging Face "
            f"({type(error).__name__}). {advice}"
        ) from error


def fetch(repository: str, file: str, model: str) -> str:
    """The path of a model's weights, which are downloaded if this machine lacks them."""
    advice = f"Check the connection, or copy the cache of a machine that has run {model}."
    return cached(repository, file) or download(repository, file, advice)
