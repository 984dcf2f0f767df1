"""Every type that converts to GGUF runs in llama.cpp as it does here, and is read back."""

import shutil

import gguf
import numpy as np
import pytest
import synthetic
import torch
from checkpoints import digests, read_json, write_json
from gguf_models import AS_SOURCE, CONVERTIBLE, IDS, LACKING, REFUSED, Logits, save
from runnable import RUNNABLE
from test_resume import kill_after
from torch_checkpoints import load_model, load_tensors, save_shards
from torch_loss import write_ids

# `make test` takes these, and `make test-families` all.
USUAL = {
    "llama",
    "qwen2",
    "qwen3_moe",
    "qwen3_5_moe",
    "qwen3_next",
    "gpt2",
    "gemma3",
    "gemma4_text",
}
USUAL |= {"phi3", "mixtral", "mistral3", "gpt_oss", "deepseek_v3", "glm4_moe", "helium"}
USUAL |= {"llama-published-rope", "qwen3_5-long-heads"}
# llama.cpp takes GELU from a table of F16 numbers, and runs qwen2vl's norms without their epsilon.
INEXACT = {"gemma", "gemma2", "gemma3", "gemma4", "gpt2", "phi2", "starcoder2", "qwen2vl"}


def params(names) -> list:
    return [pytest.param(name, marks=() if name in USUAL else pytest.mark.slow) for name in names]


@pytest.fixture(scope="module")
def logits(binary, tmp_path_factory) -> Logits:
    return Logits(binary, tmp_path_factory.mktemp("logits"))


@pytest.fixture(scope="module", params=params(CONVERTIBLE))
def source(request, tmp_path_factory):
    return save(CONVERTIBLE[request.param], tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def expected(logits, source) -> np.ndarray:
    """test_runs.py holds these against transformers."""
    values = logits.ours(source)
    assert values.std() > 0.05
    return values


@pytest.fixture(scope="module")
def file(bitpress, source, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "model.gguf"
    claim = bitpress.quantize(source, path, *AS_SOURCE)["runtimes"][0]
    assert (claim["name"], claim["loads"], claim["basis"]) == ("llama.cpp", True, "tested")
    return path


def usual_distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """Relative, of the median token, as rounding sends a few tokens to other experts."""
    return np.median(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1))


def test_llama_cpp_gives_our_logits(logits, file, expected):
    architecture = gguf.GGUFReader(file).fields["general.architecture"].contents()
    limit = 1e-2 if architecture in INEXACT else 3e-4
    assert np.abs(logits.llama_cpp(file) - expected).max() < limit


def test_the_file_is_read_as_its_source(bitpress, logits, source, file, expected, tmp_path):
    assert np.abs(logits.ours(file) - expected).max() < 1e-4
    assert bitpress.json("verify", file, "--against", source)["relative_error"] == 0
    text = write_ids(tmp_path / "text.jsonl", torch.tensor([IDS]))
    scores = bitpress.json("eval", file, "--against", source, "--text", text, "--context", len(IDS))
    assert scores["kl_mean"] < 1e-6


@torch.no_grad()
def test_transformers_loads_the_dequantized_file(bitpress, file, expected, out):
    bitpress.dequantize(file, out)
    model = load_model(out, attn_implementation="eager")
    actual = model(torch.tensor([IDS]), use_cache=False).logits[0].numpy()
    assert np.abs(actual - expected).max() < 1e-3


@pytest.mark.parametrize("scheme, limit", [("BF16", 0.02), ("Q4_K_M", 0.06)])
def test_a_rounded_file_runs_alike_in_both(bitpress, logits, source, file, scheme, limit, tmp_path):
    """llama.cpp also rounds the activations, to BF16 or to 8 bits."""
    rounded, again = tmp_path / "rounded.gguf", tmp_path / "again.gguf"
    summary = bitpress.quantize(source, rounded, "--scheme", scheme)
    assert usual_distance(logits.llama_cpp(rounded), logits.ours(rounded)) < limit
    assert 0 < bitpress.json("verify", rounded, "--against", source)["relative_error"] < 0.1
    inspected = bitpress.json("inspect", rounded)
    for key in ("tensor_bytes", "bits_per_weight", "runtimes"):
        assert inspected[key] == summary[key]
    bitpress.quantize(file, again, "--scheme", scheme)
    assert bitpress.json("inspect", again)["groups"] == inspected["groups"]
    bitpress.run("verify", again, "--against", source)


@pytest.mark.parametrize("name", params(REFUSED))
def test_what_llama_cpp_would_ignore_is_refused(bitpress, tiny_model, out, name):
    message = bitpress.refusal(tiny_model(name), out, "--format", "gguf")
    assert "llama.cpp" in message and REFUSED[name][0] in message


@pytest.mark.parametrize(
    "name, keys, cause",
    [
        ("llama", {"hidden_act": "gelu_new"}, "another activation"),
        ("llama", {"alibi": True}, '"alibi" is true'),
        ("qwen3", {"rope_parameters": "llama-3-rope"}, 'rope as these settings for "llama3"'),
        ("qwen3_moe", {"norm_topk_prob": False}, "insists on norm_topk_prob"),
        ("qwen3", {"layer_types": ["sliding_attention"] * 2, "use_sliding_window": True}, "of 9"),
        ("gemma2", {"query_pre_attn_scalar": 32, "attn_logit_softcapping": None}, "takes 50"),
        ("gpt2", {"scale_attn_weights": False}, "attention's scale"),
    ],
)
def test_a_refusal_names_the_option(bitpress, tiny_model, tmp_path, out, name, keys, cause):
    folder = shutil.copytree(tiny_model(name), tmp_path / "model")
    config = read_json(folder / "config.json") | keys
    if "rope_parameters" in keys:
        other = read_json(tiny_model(keys["rope_parameters"]) / "config.json")
        config["rope_parameters"] = other["rope_parameters"]
    if "layer_types" in keys:
        config["sliding_window"] = 9
    write_json(folder / "config.json", config)
    message = bitpress.refusal(folder, out, "--format", "gguf")
    assert "config.json" in message and cause in message


def test_a_ramp_that_no_file_can_describe_is_a_warning(bitpress, tmp_path):
    folder = save(RUNNABLE["gpt_oss"], tmp_path / "model")
    config = read_json(folder / "config.json") | {"swiglu_limit": 7.0}
    for truncate in (False, True):
        config["rope_parameters"]["truncate"] = truncate
        write_json(folder / "config.json", config)
        summary = bitpress.quantize(folder, tmp_path / f"{truncate}.gguf")
        assert ("truncate" in str(summary["warnings"])) != truncate
    assert (tmp_path / "False.gguf").read_bytes() == (tmp_path / "True.gguf").read_bytes()


@pytest.mark.parametrize("name", params(sorted(LACKING)))
def test_a_type_that_llama_cpp_lacks_is_named(bitpress, tiny_model, out, name):
    message = bitpress.refusal(tiny_model(name), out, "--format", "gguf")
    assert "llama.cpp build 9222 has no architecture for" in message
    assert name.removesuffix("_vision_v2") in message


def test_every_type_that_runs_is_tried():
    assert set(RUNNABLE) <= set(CONVERTIBLE) | LACKING


def test_a_tower_and_a_draft_head_are_left_out_with_a_warning(bitpress, tmp_path):
    source = save(CONVERTIBLE["qwen3_5"], tmp_path / "source")
    tensors = load_tensors(source) | {"mtp.fc.weight": torch.ones(64, 128)}
    (source / "model.safetensors").unlink()
    save_shards(source, tensors)
    summary = bitpress.quantize(source, tmp_path / "model.gguf", "--scheme", "Q8_0")
    warnings = [warning for warning in summary["warnings"] if "leaves out" in warning]
    assert len(warnings) == 2 and "mtp.fc.weight" in warnings[0] and "visual" in warnings[1]
    bitpress.run("verify", tmp_path / "model.gguf", "--against", source)


def test_a_killed_run_resumes_to_the_same_bytes(bitpress, tmp_path, out):
    model = synthetic.llama(hidden=1024, intermediate=4096, layers=4, vocab=2048)
    source = synthetic.write_checkpoint(tmp_path / "source", model)
    flags = ("--format", "gguf", "--scheme", "Q8_0", "--max-shard-size", "20MB")
    bitpress.quantize(source, tmp_path / "whole", *flags)
    kill_after(4, bitpress, source, out, *flags)
    assert bitpress.quantize(source, out, *flags, "--threads", 3)["resumed_bytes"] > 0
    assert len(digests(out)) > 1 and digests(out) == digests(tmp_path / "whole")
    bitpress.run("verify", out, "--against", source)
