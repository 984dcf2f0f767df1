"""Configs as makers publish them, with older keys and notes for other tools, and those refused."""

import json
import subprocess

import numpy as np
import pytest
import torch
from checkpoints import write_json
from runnable import LONGROPE, RUNNABLE, YARN
from torch_checkpoints import load_model
from torch_loss import random_windows, write_ids

IDS = random_windows(1, 200)
PHI_FACTORS = {key: LONGROPE["rope_parameters"][key] for key in ("short_factor", "long_factor")}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0} | YARN
PLAIN_ROPE = {"rope_type": "default", "rope_theta": 1e5}
NO_WINDOW = {"use_sliding_window": False, "sliding_window": 32, "max_window_layers": 1}
OLDER_KEYS = {
    "deepseek_v3": {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}
    | {"rope_scaling": {"type": "yarn", "beta_fast": 32, "mscale": 1, "mscale_all_dim": 1} | YARN},
    "phi3": {"rope_scaling": {"type": "longrope"} | PHI_FACTORS, "partial_rotary_factor": 0.75}
    | {"sliding_window": 262144, "lm_head_bias": False, "attention_bias": False},
    "gpt_oss": {"rope_scaling": {"rope_type": "yarn", "truncate": False} | YARN}
    | {"experts_per_token": 2},
    "gemma": {"hidden_act": "gelu", "hidden_activation": None, "rope_scaling": None},
    "gemma2": {"hidden_act": "gelu_pytorch_tanh", "sliding_window_size": 9},
    "gemma4_text": {"per_layer_config": ..., "global_head_dim": 32, "rope_theta": ...}
    | {"rope_parameters": {"full_attention": PLAIN_ROPE, "sliding_attention": PLAIN_ROPE}}
    | {"layer_types": 2 * ["sliding_attention", "full_attention"]},
    "qwen2_5_vl": {"rope_scaling": {"type": "mrope", "mrope_section": [4, 2, 2]}} | NO_WINDOW,
    "qwen2_moe": NO_WINDOW,
    "qwen3_next": {"full_attention_interval": 2, "partial_rotary_factor": 0.25}
    | {"use_sliding_window": False},
    "llama4": {"rope_scaling": LLAMA3, "no_rope_layers": [], "moe_layers": ...},
    "minimax_m2": {"rotary_dim": 16, "partial_rotary_factor": 0.5, "use_qk_norm": True}
    | {"scoring_func": "sigmoid", "use_routing_bias": True, "sliding_window": None},
    "glm4_moe": {"partial_rotary_factor": 0.5, "num_nextn_predict_layers": 1},
    "cohere2": {"sliding_window_pattern": 2, "use_parallel_block": True, "rotary_pct": 1.0},
    "olmo3": {"rope_scaling": {"rope_type": "yarn", "attention_factor": 1.2} | YARN}
    | {"layer_types": ["sliding_attention", "full_attention"], "rope_theta": 5e5},
    "mixtral": {"sliding_window": None, "router_aux_loss_coef": 0.02},
}


def save_with(model_type, folder, keys):
    """`...` takes a key out."""
    RUNNABLE[model_type].save(folder)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text |= keys
    for key in [key for key, value in keys.items() if value is ...]:
        del text[key]
    write_json(folder / "config.json", config)


@pytest.mark.parametrize("model_type", OLDER_KEYS)
@torch.no_grad()
def test_older_keys_mean_what_they_do_to_transformers(binary, tmp_path, model_type):
    older = {"rope_parameters": ..., "layer_types": ..., "rope_theta": 2e4}
    save_with(model_type, tmp_path, older | OLDER_KEYS[model_type])
    auto_class = RUNNABLE[model_type].auto_class
    model = load_model(tmp_path, auto_class=auto_class, attn_implementation="eager")
    file, ids = tmp_path / "logits", map(str, IDS[0].tolist())
    subprocess.run([binary.with_name("logits"), tmp_path, file, "whole", *ids], check=True)
    expected = model(IDS, use_cache=False).logits.flatten().numpy()
    assert np.abs(np.fromfile(file, np.float32) - expected).max() < 1e-3


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("deepseek_v3", "scoring_func", "softmax"),
        ("deepseek_v3", "moe_layer_freq", 2),
        ("deepseek_v2", "scoring_func", "sigmoid"),
        ("deepseek_v2", "topk_method", "noaux_tc"),
        ("deepseek_v2", "norm_topk_prob", True),
        ("minimax_m2", "qk_norm_type", "per_head"),
        ("gemma2", "use_bidirectional_attention", True),
        ("gemma4_text", "use_bidirectional_attention", "all"),
        ("stablelm", "qk_layernorm", True),
        ("phi3", "rope_parameters", {"rope_type": "default", "rope_skew": 2}),
        ("mixtral", "attn_logit_softcapping", 30),
        ("olmo2", "clip_qkv", 8),
    ],
)
def test_arithmetic_that_we_lack_is_refused_by_name(bitpress, tmp_path, model_type, key, value):
    save_with(model_type, tmp_path / "model", {key: value})
    text = write_ids(tmp_path / "ids.jsonl", IDS)
    error = bitpress.error("eval", tmp_path / "model", "--text", text, "--context", 50)
    assert ("rope_skew" if key == "rope_parameters" else key) in error
    bitpress.quantize(tmp_path / "model", tmp_path / "out", "--group-size", 32)
