"""Every type that converts to MLX runs in mlx-lm as it does in transformers, and is read back."""

import shutil

import numpy as np
import pytest
import torch
from checkpoints import read_json, write_json
from mlx_models import CONVERTIBLE, IDS, IGNORED, mlx_convert, mlx_logits
from torch_loss import write_ids

# `make test` takes these, and `make test-families` all.
USUAL = {"llama-tied-biased", "llama-3-rope", "qwen3_5_moe", "gpt2", "gemma3", "gemma4"}
USUAL |= {"mixtral", "gpt_oss", "deepseek_v3", "glm4-tied"}
MLX = ("--format", "mlx")


def params(names) -> list:
    return [pytest.param(name, marks=() if name in USUAL else pytest.mark.slow) for name in names]


@pytest.fixture(scope="module", params=params(CONVERTIBLE))
def model(request):
    return CONVERTIBLE[request.param]


@pytest.fixture(scope="module")
def source(model, tmp_path_factory):
    return model.save(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def folder(bitpress, source, tmp_path_factory):
    path = tmp_path_factory.mktemp("mlx") / "model"
    summary = bitpress.quantize(source, path, *MLX, "--bits", 8)
    [claim] = summary["runtimes"]
    assert claim.items() >= {"name": "mlx-lm", "loads": True, "basis": "tested"}.items()
    assert not claim.get("note")
    inspected = bitpress.json("inspect", path)
    for key in ("format", "tensor_bytes", "runtimes"):
        assert inspected[key] == summary[key]
    return path


@torch.no_grad()
def torch_logits(model, folder) -> np.ndarray:
    """A tower that the folder lacks is left at random, and text does not pass through it."""
    loaded, report = model.auto_class.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["unexpected_keys"]
    assert not [key for key in report["missing_keys"] if not model.vision or "language" in key]
    return loaded(torch.tensor([IDS]), use_cache=False).logits[0].numpy()


def test_mlx_lm_runs_it_as_transformers_runs_our_decoding(bitpress, model, source, folder, out):
    bitpress.dequantize(folder, out)
    expected = torch_logits(model, out)
    assert expected.std() > 0.05
    assert np.abs(mlx_logits(folder) - expected).max() < 2e-3
    shutil.copy(source / "config.json", out)
    assert np.abs(torch_logits(model, out) - expected).max() < 1e-5


def test_the_folder_is_read_as_its_source(bitpress, source, folder, tmp_path, out):
    assert 0 < bitpress.json("verify", folder, "--against", source)["relative_error"] < 0.01
    text = write_ids(tmp_path / "text.jsonl", torch.tensor([IDS]))
    bitpress.dequantize(folder, out)
    shutil.copy(source / "config.json", out)
    scores = bitpress.json("eval", folder, "--against", out, "--text", text, "--context", len(IDS))
    assert scores["kl_mean"] < 1e-6


@pytest.mark.parametrize("quantize", [True, False], ids=["packed", "float"])
def test_what_mlx_lm_wrote_is_read(bitpress, model, source, folder, quantize, tmp_path, out):
    """mlx-lm also packs routers and latent attention. It starts from our folder, decoded by it."""
    theirs = mlx_convert(folder, tmp_path / "theirs", quantize, bits=6, group_size=32)
    if model.vision:  # which mlx-lm drops
        tower = {"vision_config": read_json(folder / "config.json")["vision_config"]}
        write_json(theirs / "config.json", read_json(theirs / "config.json") | tower)
    bitpress.dequantize(theirs, out)
    assert np.abs(mlx_logits(theirs) - torch_logits(model, out)).max() < 2e-3
    if quantize:
        assert bitpress.json("verify", theirs, "--against", source)["relative_error"] < 0.04


@pytest.mark.parametrize("name", params(IGNORED))
def test_an_option_that_mlx_lm_ignores_is_named(bitpress, tiny_model, out, name):
    summary = bitpress.quantize(tiny_model(name), out, *MLX, "--dry-run")
    assert IGNORED[name][0] in summary["runtimes"][0]["note"]
    assert any(IGNORED[name][0] in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    "name, cause",
    [
        ("arcee", 'no model of the type "arcee"'),
        pytest.param("llama4_text", "has no experts", marks=pytest.mark.slow),
        pytest.param("ernie4_5_moe", "drops the bias", marks=pytest.mark.slow),
        pytest.param("llama4", "num_experts_per_tok", marks=pytest.mark.slow),
        ("phi", "q_layernorm"),
    ],
)
def test_what_mlx_lm_cannot_load_is_refused(bitpress, tiny_model, out, name, cause):
    message = bitpress.refusal(tiny_model(name), out, *MLX)
    assert cause in message and "another --format" in message
