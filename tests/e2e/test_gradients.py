"""Gradients against torch's: one block's for each family, and the KL's through the head."""

import dataclasses
import subprocess

import numpy as np
import pytest
import torch
from tiny_models import MODELS
from torch_checkpoints import distance, load_model
from torch_loss import random_windows


def linear_gradients(block) -> dict[str, torch.Tensor]:
    """By module, each [outputs, inputs], with fused experts apart."""
    found = {}
    for name, weight in block.named_parameters():
        module, _, leaf = name.rpartition(".")
        if weight.ndim == 2:
            found[module] = weight.grad.T if ".c_" in name else weight.grad
        elif module.endswith("experts"):
            parts = ("gate_proj", "up_proj") if leaf == "gate_up_proj" else (leaf,)
            for expert, gradient in enumerate(weight.grad):
                for part, rows in zip(parts, gradient.chunk(len(parts)), strict=True):
                    found[f"{module}.{expert}.{part}"] = rows
    return found


@pytest.mark.parametrize(
    ("name", "index"),
    [
        (name, 0)
        for name in ("llama-tied-biased", "mistral", "smollm3", "qwen2", "qwen3", "qwen3-moe")
    ]
    + [(name, 0) for name in ("qwen3-vl", "qwen3.5", "qwen3.5-moe", "gemma3", "gpt2")]
    + [("qwen3.5", 1)],
)
def test_a_blocks_gradients_agree_with_torch(binary, tiny_model, tmp_path, name, index):
    model = load_model(tiny_model(name), auto_class=MODELS[name].auto_class)
    block = model.transformer.h[index] if name == "gpt2" else model.get_decoder().layers[index]
    seen = {}
    block.register_forward_hook(lambda _, inputs, output: seen.update(x=inputs[0], y=output))
    model(random_windows(1, 80), use_cache=False)
    upstream = torch.randn(seen["y"].shape, generator=torch.Generator().manual_seed(1))
    seen["x"].retain_grad()
    seen["y"].backward(upstream)

    seen["x"].detach().numpy().tofile(tmp_path / "input")
    upstream.numpy().tofile(tmp_path / "upstream")
    command = [binary.with_name("block_gradients"), tiny_model(name), str(index), tmp_path]
    subprocess.run(command, check=True)
    expected = linear_gradients(block) | {"dinput": seen["x"].grad}
    assert len(expected) >= 5
    for file, gradient in expected.items():
        ours = torch.from_numpy(np.fromfile(tmp_path / file, np.float32))
        assert distance(ours, gradient.flatten()) < 1e-3, file


@pytest.mark.parametrize("name", ["llama", "gemma3-text", "gpt2"])
def test_the_kl_and_its_gradient_agree_with_torch(binary, tmp_path, name):
    tiny = MODELS[name]
    several_slices = dataclasses.replace(tiny, options=tiny.options | {"vocab_size": 9000})
    model = load_model(several_slices.save(tmp_path / "model"))
    norm = model.transformer.ln_f if name == "gpt2" else model.model.norm
    source, noise = torch.randn(2, 40, 64, generator=torch.Generator().manual_seed(1))
    ours = (source + 0.5 * noise).requires_grad_()
    wanted, got = (model.lm_head(norm(states)).log_softmax(-1) for states in (source, ours))
    kl = (wanted.exp() * (wanted - got)).sum()
    kl.backward()

    source.numpy().tofile(tmp_path / "source")
    ours.detach().numpy().tofile(tmp_path / "ours")
    command = [binary.with_name("head_gradient"), tmp_path / "model", tmp_path]
    assert float(subprocess.check_output(command)) == pytest.approx(kl.item(), rel=2e-3)
    gradient = torch.from_numpy(np.fromfile(tmp_path / "dours", np.float32))
    assert distance(gradient, ours.grad.flatten()) < 5e-3
