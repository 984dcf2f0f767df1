"""The KL and its gradient through the head, against torch's."""

import dataclasses
import subprocess

import numpy as np
import pytest
import torch
from runnable import RUNNABLE
from torch_checkpoints import distance, load_model


@pytest.mark.parametrize("name", ["llama", "gemma3_text", "gpt2", "gemma2", "granite", "phi"])
def test_the_kl_and_its_gradient_agree_with_torch(binary, tmp_path, name):
    tiny = RUNNABLE[name]
    several_slices = dataclasses.replace(tiny, options=tiny.options | {"vocab_size": 9000})
    model = load_model(several_slices.save(tmp_path / "model"))
    last_norm = {"gpt2": "transformer.ln_f", "phi": "model.final_layernorm"}.get(name, "model.norm")

    def log_probabilities(states):
        replace = model.get_submodule(last_norm).register_forward_pre_hook(lambda *_: states[None])
        with replace:
            return model(torch.zeros(1, len(states), dtype=int)).logits[0].log_softmax(-1)

    source, noise = torch.randn(2, 40, 64, generator=torch.Generator().manual_seed(1))
    ours = (source + 0.5 * noise).requires_grad_()
    wanted, got = log_probabilities(source), log_probabilities(ours)
    kl = (wanted.exp() * (wanted - got)).sum()
    kl.backward()

    source.numpy().tofile(tmp_path / "source")
    ours.detach().numpy().tofile(tmp_path / "ours")
    command = [binary.with_name("head_gradient"), tmp_path / "model", tmp_path]
    assert float(subprocess.check_output(command)) == pytest.approx(kl.item(), rel=2e-3)
    gradient = torch.from_numpy(np.fromfile(tmp_path / "dours", np.float32))
    assert distance(gradient, ours.grad.flatten()) < 5e-3
