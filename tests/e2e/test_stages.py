"""The stages of `gptq` and `best`: that each helps, is reported, and can be turned off."""

import shutil

import pytest
import torch
from command_line import WRONG_USAGE
from torch_checkpoints import load_model
from torch_loss import random_windows, write_ids

STAGES = ["builtin-text", "own-text", "sensitivity", "annealing", "block-tuning", "distilling"]
SCHEME = ("--bits", 3, "--group-size", 32)


@pytest.fixture
def data(tmp_path):
    text = write_ids(tmp_path / "calibration.jsonl", random_windows(12, 32, vocabulary=24))
    return ("--calibration", text, "--context", 32, "--samples", 12)


def outcomes(summary):
    return {stage["name"]: stage["outcome"] for stage in summary["stages"]}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def all_but(*kept):
    return ("--without", ",".join(stage for stage in STAGES if stage not in kept))


def test_best_without_its_stages_is_gptq(bitpress, data, tiny_model, tmp_path, out):
    source = tiny_model("llama")
    bitpress.quantize(source, tmp_path / "gptq", *SCHEME, *data, "--method", "gptq")
    summary = bitpress.quantize(
        source, out, *SCHEME, *data, "--method", "best", *all_but("builtin-text")
    )
    assert outcomes(summary) == dict.fromkeys(STAGES, "off") | {"builtin-text": "kept"}
    assert weights(out) == weights(tmp_path / "gptq")


def test_each_stage_changes_the_result_only_if_it_is_kept(bitpress, data, tiny_model, out):
    def run(*kept):
        flags = (*SCHEME, *data, "--method", "best", "--overwrite", *all_but(*kept))
        return outcomes(bitpress.quantize(tiny_model("llama"), out, *flags)), weights(out)

    _, plain = run()
    for stage in STAGES:
        told, result = run(stage)
        assert told[stage] in ("kept", "dropped")
        assert (result != plain) == (told[stage] == "kept"), stage


def test_best_loses_less_than_gptq_with_one_sample(bitpress, data, tiny_model, tmp_path, out):
    source = tiny_model("llama")
    unseen = write_ids(tmp_path / "unseen.jsonl", random_windows(16, 32, vocabulary=256, seed=1))

    def loss(method):
        flags = (*SCHEME, *data[:4], "--samples", 1, "--method", method, "--overwrite")
        bitpress.quantize(source, out, *flags)
        result = bitpress.json("eval", out, "--against", source, "--text", unseen, "--context", 32)
        return result["kl_mean"]

    assert loss("best") < loss("gptq")


def test_the_built_in_text_guards_other_text(bitpress, data, tiny_model, tmp_path, out):
    source = tiny_model("llama")
    prose = tmp_path / "prose.txt"
    prose.write_text("Seven swans flew over the harbour, and nobody on the quay looked up. " * 8)

    def loss(*flags):
        bitpress.quantize(source, out, "--overwrite", *SCHEME, *data, "--method", "gptq", *flags)
        result = bitpress.json("eval", out, "--against", source, "--text", prose, "--context", 32)
        return result["kl_mean"]

    assert loss() < 0.8 * loss("--without", "builtin-text")


@pytest.mark.parametrize(
    "words",
    [
        "quantize --bits 2 --group-size 32",
        "quantize --bits 4 --asym --format compressed-tensors",
        "quantize --format mlx --bits 3",
        "quantize --scheme NVFP4A16",
        "quantize --scheme MXFP4A16",
        "sparsify --pattern 2:4 --skip-slide",
        "sparsify --pattern 2:6 --skip-slide",
    ],
)
def test_annealing_lowers_a_layers_error(bitpress, data, decode, tiny_model, out, words):
    """PyTorch gives the inputs of the first layer, which nothing before it changes."""
    source, name = tiny_model("llama"), "model.layers.0.self_attn.q_proj"
    model, inputs = load_model(source).requires_grad_(False), []
    layer = model.get_submodule(name)
    layer.register_forward_hook(lambda _, given, output: inputs.append(given[0]))
    model(random_windows(12, 32, vocabulary=24))
    command, *flags = words.split()
    if "mlx" in flags:
        flags += ["--ignore", "embed_tokens"]

    def error(*kept):
        off = [stage for stage in STAGES[: 6 if command == "quantize" else 5] if stage not in kept]
        more = ("--method", "best", "--overwrite", "--without", ",".join(off))
        bitpress.run(command, source, "-o", out, *flags, *data, *more)
        bitpress.run("verify", out, "--against", source)
        gap = decode(out)[f"{name}.weight"] - layer.weight
        x = inputs[0].flatten(0, 1)
        damping = x.square().sum(0).median() * 0.7  # about bitpress's, for so few tokens
        return (x @ gap.T).square().sum() + damping * gap.square().sum()

    assert error("annealing") < error()


def test_annealing_keeps_a_pruned_models_zeros(bitpress, data, decode, tiny_model, tmp_path, out):
    pruned = tmp_path / "pruned"
    bitpress.run("sparsify", tiny_model("llama"), "-o", pruned, "--skip-slide")
    bitpress.quantize(pruned, out, *SCHEME, "--asym", *data, "--method", "best", "--iters", 2)
    name = "model.layers.1.mlp.down_proj.weight"
    zeros = decode(pruned)[name] == 0
    assert zeros.any() and not torch.any(decode(out)[name][zeros])


def test_the_summary_says_why_a_stage_does_not_run(bitpress, data, tiny_model, tmp_path, out):
    source = shutil.copytree(tiny_model("llama"), tmp_path / "source")
    (source / "tokenizer.json").unlink()
    words = ("quantize", source, "-o", out, "--method", "best", "--bits", 8, *data, "--dry-run")
    assert outcomes(bitpress.json(*words)) == dict.fromkeys(STAGES, "planned") | dict.fromkeys(
        ("builtin-text", "annealing", "distilling"), "not run"
    )
    assert "it needs a tokenizer" in bitpress.run(*words).stdout


def test_a_manifest_repeats_what_was_turned_off(bitpress, data, tiny_model, tmp_path, out):
    source, first = tiny_model("llama"), tmp_path / "first"
    without = ("--without", " Own_Text, distilling,", "--without", "sensitivity")
    bitpress.quantize(source, first, *SCHEME, *data, "--method", "best", "--iters", 2, *without)
    summary = bitpress.quantize(source, out, "--recipe", first / "config.json", *data)
    off = {name for name, outcome in outcomes(summary).items() if outcome == "off"}
    assert off == {"own-text", "sensitivity", "distilling"}
    assert weights(out) == weights(first)


def test_no_text_is_written_for_a_stage_that_cannot_run(bitpress, data, tiny_model, tmp_path, out):
    flags = ("--method", "best", "--scheme", "NVFP4A16", "--without", "own-text", *data)
    cache = tmp_path / "cache"
    bitpress.with_env(XDG_CACHE_HOME=str(cache)).quantize(tiny_model("llama"), out, *flags)
    assert not list(cache.rglob("*.i32"))


def test_time_takes_the_stages_of_the_method_that_it_picks(bitpress, data, tiny_model, out):
    flags = ("--time", "1h", "--without", "annealing", "--dry-run", *data)
    summary = bitpress.quantize(tiny_model("llama"), out, *flags)
    assert outcomes(summary)["annealing"] == "off"
    assert summary["chosen_flags"].endswith(" --without annealing")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method best --without rotation", 'no stage "rotation"; --without takes builtin-text'),
        ("--method gptq --without annealing", "gptq has no stage annealing"),
        ("--method best --without block-tuning --iters 7", "are for block-tuning"),
        ("--without annealing", "search has no stage annealing"),
    ],
)
def test_a_stage_that_the_method_lacks_is_refused(bitpress, llama, out, flags, message):
    assert message in bitpress.refusal(llama, out, *flags.split(), status=WRONG_USAGE)
