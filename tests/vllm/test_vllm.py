"""vLLM's CPU build loads our checkpoints and computes what we decode. Run by `make test-vllm`.

That build has kernels for 4-bit weights, W8A8 and FP8_DYNAMIC only, and none for packed experts.
Without AVX-512 it lacks the first too, and score_in_vllm.py puts a plain product in its place.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
import synthetic
import torch
from checkpoints import read_json
from command_line import Bitpress
from torch_checkpoints import TOKENS, load_model, logits

BUILD = Path(__file__).resolve().parents[2] / "build"
VLLM_PYTHON = BUILD / "venv-vllm" / "bin" / "python"
HEAD_AND_FLOATS = "--include lm_head --ignore layers.0.self_attn --ignore layers.1.mlp"

# The flags, and the mean difference in log-probability that is allowed: for bf16 arithmetic, or for
# rounded activations as well.
CASES = {
    "auto-round": ("--format auto-round", 0.008),
    "auto-round-mixed": (f"--format auto-round --group-size 64 {HEAD_AND_FLOATS}", 0.008),
    "gptq": ("--format gptq", 0.008),
    "gptq-mixed": (f"--format gptq --group-size 32 {HEAD_AND_FLOATS}", 0.008),
    "compressed-tensors": ("--format compressed-tensors", 0.008),
    "compressed-tensors-mixed": (f"--format compressed-tensors --asym {HEAD_AND_FLOATS}", 0.008),
    "embedding": ("--format compressed-tensors --include embed_tokens --include lm_head", 0.008),
    "awq": ("--format awq", 0.008),
    "awq-mixed": (f"--format awq --group-size 32 {HEAD_AND_FLOATS}", 0.008),
    "awq-symmetric-rows": ("--format awq --scheme W4G-1", 0.008),
    "W8A8": ("--scheme W8A8", 0.015),
    "FP8_DYNAMIC": ("--scheme FP8_DYNAMIC", 0.03),
}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A folder with each case's checkpoint, its dequantized twin and vLLM's scores."""
    if not VLLM_PYTHON.exists():
        pytest.fail(f"{VLLM_PYTHON} does not exist: run scripts/vllm-env.sh", pytrace=False)
    binary = Path(os.environ.get("BITPRESS", BUILD / "bin" / "bitpress")).resolve()
    bitpress = Bitpress(binary, dict(os.environ))
    folder = tmp_path_factory.mktemp("vllm")
    model = synthetic.llama(hidden=256, intermediate=512, tied=True)
    source = synthetic.write_checkpoint(folder / "source", model)
    for name, (flags, _) in CASES.items():
        summary = bitpress.quantize(source, folder / name, *flags.split())
        assert {runtime["name"]: runtime["loads"] for runtime in summary["runtimes"]}["vLLM"]
        bitpress.dequantize(folder / name, folder / f"{name}-twin", "--dtype", "f32")

    script = Path(__file__).with_name("score_in_vllm.py")
    checkpoints = [folder / name for name in CASES]
    subprocess.run([VLLM_PYTHON, script, json.dumps(TOKENS[0].tolist()), *checkpoints], check=True)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_vllm_agrees_with_the_dequantized_twin(scored, name):
    result = read_json(scored / f"{name}.json")
    assert "error" not in result, result["error"]

    logprobs = logits(load_model(scored / f"{name}-twin"))[0, :-1].log_softmax(-1)
    expected = logprobs.gather(1, TOKENS[0, 1:, None])[:, 0]
    difference = float((torch.tensor(result["logprobs"]) - expected).abs().mean())
    print(f"{name}: {difference:.4f}")
    assert difference < CASES[name][1]
