"""Weights from Hugging Face. These tests never reach a network."""


def test_a_dry_run_downloads_no_weights(cli, monkeypatch):
    monkeypatch.setattr("labbook_vision.hub.cached", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_url", None)
    printed = cli("sweep", "pretrained", "--dry-run").stdout
    assert "would first download the weights of timm/vit_small_patch14_dinov2" in printed
