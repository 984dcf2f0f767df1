"""The decoder's options against transformers, and the models that are refused."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from checkpoints import write_json
from runnable import RUNNABLE
from tiny_models import MODELS
from torch_checkpoints import load_model, load_tensors, save_shards
from torch_loss import random_windows, write_ids

IDS = random_windows(1, 150)


@pytest.fixture
def our_logits(binary, tmp_path):
    def run(folder, mode="whole"):
        file = tmp_path / "logits.f32"
        command = [binary.with_name("logits"), folder, file, mode, *map(str, IDS[0].tolist())]
        subprocess.run(command, check=True)
        return torch.from_numpy(np.fromfile(file, np.float32))

    return run


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name] not in RUNNABLE.values()])
@torch.no_grad()
def test_logits_agree_with_transformers(our_logits, tiny_model, name):
    folder = tiny_model(name)
    expected = load_model(folder, auto_class=MODELS[name].auto_class)(IDS).logits[0]
    assert expected.std() > 0.5
    assert (our_logits(folder) - expected.flatten()).abs().max() < 1e-3
    assert (our_logits(folder, "cached") - expected[75:].flatten()).abs().max() < 1e-3


@pytest.fixture
def changed(tiny_model, tmp_path):
    def change(name, **options):
        folder = shutil.copytree(tiny_model(name), tmp_path / "changed")
        write_json(
            folder / "config.json", json.loads((folder / "config.json").read_text()) | options
        )
        return folder

    return change


def test_an_older_config_means_the_same(our_logits, tiny_model, changed):
    scaling = dict(MODELS["llama-3-rope"].options["rope_parameters"])
    theta = scaling.pop("rope_theta")
    older = changed("llama-3-rope", rope_parameters=None, rope_theta=theta, rope_scaling=scaling)
    assert torch.equal(our_logits(older), our_logits(tiny_model("llama-3-rope")))


@pytest.fixture
def refusal(bitpress, tmp_path):
    text = write_ids(tmp_path / "ids.jsonl", IDS)
    return lambda folder: bitpress.error("eval", folder, "--text", text, "--context", 50)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"rope_parameters": {"rope_type": "longrope", "factor": 2}}, "longrope"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"hidden_size": "large"}, "hidden_size"),
        ({"intermediate_size": 96}, "gate_proj"),
        ({"num_hidden_layers": 3}, "layers.2"),
        ({"num_hidden_layers": 1}, "layers.1"),
        ({"is_causal": False}, "is_causal"),
        ({"sliding_window": 4}, "sliding_window"),
    ],
)
def test_a_config_that_cannot_be_run_is_refused_by_name(refusal, changed, options, named):
    assert named in refusal(changed("llama", **options))


def test_a_tensor_that_the_pass_would_ignore_is_refused(refusal, changed):
    folder, extra = changed("llama"), "model.layers.1.self_attn.q_norm.weight"
    save_shards(folder, load_tensors(folder) | {extra: torch.ones(16)})
    assert extra in refusal(folder)


def test_biases_that_the_config_denies_are_refused(refusal, changed):
    assert "o_proj.bias" in refusal(changed("llama-tied-biased", attention_bias=False))


@torch.no_grad()
def test_mistral_with_a_window_in_some_blocks(our_logits, changed):
    folder = changed("mistral", layer_types=["full_attention", "sliding_attention"])
    assert (our_logits(folder) - load_model(folder)(IDS).logits.flatten()).abs().max() < 1e-3


def test_the_context_must_fit_both_models(bitpress, changed, tiny_model):
    short = changed("llama", max_position_embeddings=16)
    flags = ("--against", tiny_model("llama"), "--context", 32)
    assert "16 or less" in bitpress.error("eval", short, *flags, status=2)


def test_a_nan_is_an_error_and_not_a_score(refusal, changed):
    folder = changed("llama")
    tensors = load_tensors(folder)
    tensors["model.layers.0.mlp.up_proj.weight"][3, 5] = torch.nan
    assert "NaN" in refusal(save_shards(folder, tensors))
