"""What the summary says of transformers is what transformers does."""

import json

import pytest
import record
import torch
from safetensors.torch import load_file, save_file
from tiny_configs import models_of
from trial import COLUMNS, FORMATS, TrialError, compare, forked, import_loaders

# `make test` runs these, and `make test-families` the rest too.
MOST_USED = {
    *("bert", "deepseek_v3", "deepseek_v32", "gemma3", "gemma4", "glm4_moe", "gpt_oss"),
    *("granitemoe", "llama", "llama4", "llava", "mamba2", "minimax_m2", "mistral3", "mixtral"),
    *("phi3", "qwen2_5_vl", "qwen3", "qwen3_5", "qwen3_moe", "qwen3_vl_moe", "t5", "whisper"),
}
RECORD = record.read()
TRIED = [
    pytest.param(name, marks=() if name in MOST_USED else pytest.mark.slow)
    for name, row in RECORD.items()
    if "runs" in row
]


@pytest.mark.parametrize("model_type", TRIED)
def test_each_claim_is_true_and_as_recorded(trial_of, model_type):
    trials = [trial_of(model) for model in models_of(model_type)]
    outcomes = [trial.outcomes() for trial in trials]
    row = RECORD[model_type]
    for column in COLUMNS:
        for outcome in (each[column] for each in outcomes):
            assert outcome.claim.get("loads", False) == (not outcome.fault), (column, outcome)
        assert record.verdict([each[column] for each in outcomes]) == row[column]
    assert all(trial.runs() for trial in trials) == row["runs"]


def test_nine_pairs_in_ten_load():
    pairs = [row[name] for row in RECORD.values() if "runs" in row for name in FORMATS]
    assert len(pairs) >= 200
    assert pairs.count("loads") >= 0.9 * len(pairs)


def test_the_table_and_the_page_are_the_records():
    assert [path for path, text in record.files(RECORD).items() if path.read_text() != text] == []


def prepared(trial):
    import_loaders()
    return forked(trial.prepare)


def change_source(trial, change):
    path = trial.folder / "source" / "model.safetensors"
    save_file(change(load_file(path)), path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize(
    ("model", "layer"),
    [("llama", "1.self_attn.v_proj"), ("gemma3", "1.mlp.up_proj"), ("mixtral", "experts.0.w2")],
)
def test_one_wrong_layer_shows(trial_of, model, layer):
    trial = trial_of(model)
    auto_class = prepared(trial)
    change_source(trial, lambda all: {n: t.flip(0) if layer in n else t for n, t in all.items()})
    with pytest.raises(TrialError, match="logits are off"):
        forked(compare, auto_class, trial.folder, "source")


@pytest.mark.parametrize("model", ["gemma3", "llava"])
def test_towers_load_under_their_published_names(trial_of, model):
    trial = trial_of(model)
    prepared(trial)
    old, new = "vision_tower.", "vision_tower.vision_model."
    change_source(trial, lambda all: {n.replace(old, new): t for n, t in all.items()})
    assert [outcome.fault for outcome in trial.outcomes().values()] == ["", "", ""]


@pytest.mark.parametrize("model", ["gpt_oss", "granitemoe", "llama4", "mixtral"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_dequantize_gives_the_sources_experts_back(trial_of, model, format_name):
    trial = trial_of(model)
    prepared(trial)
    source, packed, plain = (trial.folder / name for name in ("source", format_name, "plain"))
    trial.write(format_name)
    trial.bitpress("dequantize", packed, "-o", plain)

    before, after = (load_file(folder / "model.safetensors") for folder in (source, plain))
    assert before.keys() == after.keys()
    for name, tensor in before.items():
        torch.testing.assert_close(
            after[name], tensor, rtol=0, atol=0.02 * tensor.abs().max().item()
        )
    assert trial.bitpress("verify", packed, "--against", source).returncode == 0


@pytest.mark.parametrize("model", ["gemma3", "mixtral", "whisper"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_an_output_is_a_recipe_for_itself(trial_of, model, format_name):
    trial = trial_of(model)
    prepared(trial)
    trial.write(format_name)
    first, again = trial.folder / format_name, trial.folder / "again"
    flags = ("--recipe", first / "config.json", "--method", "rtn")
    done = trial.bitpress("quantize", trial.folder / "source", "-o", again, *flags)
    assert not [w for w in json.loads(done.stdout)["warnings"] if "recipe" in w]
    for file in ("model.safetensors", "config.json"):
        assert (again / file).read_bytes() == (first / file).read_bytes()
