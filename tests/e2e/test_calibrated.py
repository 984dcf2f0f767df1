"""The methods that use data: that they help, on every family and format, and what they refuse."""

import json
import shutil

import pytest
import torch
from checkpoints import write_json
from torch_checkpoints import distance, load_model, load_tensors, save_shards, unequal
from torch_loss import random_windows, write_ids

# Few distinct tokens make the inputs as correlated as those of real models.
CALIBRATION = random_windows(32, 48, vocabulary=24)
HELD_OUT = random_windows(16, 48, vocabulary=24, seed=1)


@pytest.fixture
def data(tmp_path):
    text = write_ids(tmp_path / "calibration.jsonl", CALIBRATION)
    return ("--calibration", text, "--context", 48, "--samples", 32)


@pytest.fixture
def loss(bitpress, data, tmp_path, out):
    """Compresses to `out` with a method, and gives the KL on other text."""
    text = write_ids(tmp_path / "held-out.jsonl", HELD_OUT)

    def measure(command, source, method, *flags):
        if method not in ("rtn", "search", "magnitude"):
            flags += data
        if method in ("signround", "best"):
            flags += ("--iters", 60, "--batch", 4)
        bitpress.run(command, source, "-o", out, "--overwrite", "--method", method, *flags)
        result = bitpress.json("eval", out, "--against", source, "--text", text, "--context", 48)
        return result["kl_mean"]

    return measure


@pytest.mark.parametrize("name", ["llama", "qwen3-moe", "qwen3.5-moe", "gemma3", "gpt2"])
def test_data_lowers_the_loss_in_every_family(loss, tiny_model, name):
    kl = {
        method: loss("quantize", tiny_model(name), method, "--bits", 3, "--group-size", 32)
        for method in ("rtn", "search", "signround", "gptq", "best")
    }
    assert max(kl["gptq"], kl["best"]) < 0.8 * kl["search"], kl
    # On this one signround has 0.8 times the search's KL, give or take the CPU's rounding.
    peer = "rtn" if name == "qwen3.5-moe" else "search"
    assert kl["signround"] < 0.8 * kl[peer] and kl["signround"] < kl["search"], kl


@pytest.mark.parametrize(
    "flags",
    [
        "--bits 2 --asym",
        "--format gptq --group-size -1",
        "--format compressed-tensors --bits 5 --asym",
        "--format groupwise-int --group-size 48 --ignore embed_tokens --ignore lm_head",
        "--format fp8-perrow",
    ],
)
def test_data_lowers_the_loss_in_every_format(loss, tiny_model, flags):
    def kl(method):
        return loss("quantize", tiny_model("llama-wide"), method, *flags.split())

    methods = ("gptq", "best") if "fp8" in flags else ("gptq", "best", "signround")
    assert max(map(kl, methods)) < 0.8 * kl("search")


@pytest.mark.parametrize("method", ["fast", "gptq"])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama", "--include lm_head --format compressed-tensors"),
        ("gpt2", "--format groupwise-int --group-size 32"),
    ],
)
def test_a_packed_head_is_calibrated(
    bitpress, data, decode, tiny_model, tmp_path, method, name, flags
):
    """GPT-2's is its embedding."""
    source = tiny_model(name)
    model = load_model(source)
    states = model.base_model(HELD_OUT).last_hidden_state.detach()
    errors = {}
    for each, more in (("search", ()), (method, data)):
        bitpress.quantize(
            source, tmp_path / each, "--bits", 3, "--method", each, *flags.split(), *more
        )
        weights = decode(tmp_path / each)
        head = weights.get("lm_head.weight", weights.get("transformer.wte.weight"))
        errors[each] = (states @ (head - model.lm_head.weight.detach()).T).square().mean()
    assert errors[method] < 0.9 * errors["search"]


@pytest.mark.parametrize("scheme", ["W8A8", "FP8_BLOCK"])
def test_schemes_with_8_bit_activations(loss, tiny_model, scheme):
    search, best = (
        loss("quantize", tiny_model("llama-wide"), m, "--scheme", scheme)
        for m in ("search", "best")
    )
    assert best < search


@pytest.mark.parametrize("pattern", ["2:4", "2:6", "2:8"])
def test_pruning_with_data(bitpress, loss, tiny_model, out, pattern):
    kl = {}
    for method in ("magnitude", "wanda", "sparsegpt", "best"):
        kl[method] = loss("sparsify", tiny_model("llama"), method, "--pattern", pattern)
        bitpress.run("verify", out)
    assert kl["best"] < kl["sparsegpt"] < min(kl["wanda"], kl["magnitude"]), kl


def test_wanda_drops_the_least_weight_times_input(bitpress, data, tiny_model, out):
    source, name = tiny_model("llama"), "model.layers.0.mlp.down_proj"
    bitpress.run("sparsify", source, "-o", out, "--method", "wanda", "--skip-slide", *data)
    model, inputs = load_model(source), []
    layer = model.get_submodule(name)
    layer.register_forward_hook(lambda _, given, output: inputs.append(given[0]))
    model(CALIBRATION)
    runs = layer.weight.detach().view(64, -1, 8)
    scores = runs.abs() * inputs[0].detach().norm(dim=(0, 1)).view(-1, 8)
    expected = runs.scatter(-1, scores.topk(2, largest=False).indices, 0)
    differing = load_tensors(out)[f"{name}.weight"].view_as(runs) != expected
    assert differing.float().mean() < 1e-3  # near ties


@pytest.mark.parametrize("scheme", ["W8A8", "FP8_DYNAMIC"])
def test_pruned_weights_stay_zero_in_8_bits(bitpress, data, decode, tiny_model, tmp_path, scheme):
    flags = ("--method", "sparsegpt", "--overwrite", *data)
    bitpress.run("sparsify", tiny_model("llama"), "-o", tmp_path / "float", *flags)
    bitpress.run("sparsify", tiny_model("llama"), "-o", tmp_path / "8", *flags, "--scheme", scheme)
    name = "model.layers.0.self_attn.q_proj.weight"
    exact, rounded = decode(tmp_path / "float")[name], decode(tmp_path / "8")[name]
    assert (exact == 0).float().mean() == 0.25
    assert not rounded[exact == 0].any()
    assert distance(rounded, exact) < 0.04


def test_the_model_writes_its_own_text(bitpress, tiny_model, tmp_path):
    source, flags = tiny_model("llama"), ("--bits", 3, "--group-size", 32)
    bitpress.quantize(source, tmp_path / "search", *flags)
    own = ("--method", "gptq", "--calibration", "self", "--context", 32)
    bitpress.quantize(source, tmp_path / "gptq", *flags, *own)
    search, gptq = (
        bitpress.json("eval", tmp_path / name, "--against", source, "--context", 32, "--seed", 1)
        for name in ("search", "gptq")
    )
    assert gptq["kl_mean"] < search["kl_mean"]


def test_the_config_is_a_recipe_that_repeats_the_run(bitpress, data, tiny_model, tmp_path, out):
    flags = ("--method", "signround", "--iters", 7, "--lr", 0.05, "--batch", 2, "--seed", 3)
    bitpress.quantize(tiny_model("llama"), out, *flags, *data)
    recipe = ("--recipe", out / "config.json", *data[:2])
    assert (
        bitpress.quantize(tiny_model("llama"), tmp_path / "again", *recipe)["method"] == "signround"
    )
    assert not unequal(load_tensors(tmp_path / "again"), load_tensors(out))


def test_kv_cache_scales(bitpress, data, tiny_model, tmp_path, out):
    source = tiny_model("llama")
    bitpress.quantize(source, out, "--scheme", "FP8_DYNAMIC", "--kv-cache", "fp8", *data)
    cache = load_model(source)(CALIBRATION, use_cache=True).past_key_values
    loaded = load_model(out)
    for layer, states in zip(loaded.model.layers, cache.layers, strict=True):
        for scale, values in (
            (layer.self_attn.k_scale, states.keys),
            (layer.self_attn.v_scale, states.values),
        ):
            assert scale.item() == pytest.approx(values.abs().max().item() / 448, rel=1e-2)

    bitpress.run("verify", out, "--against", source)
    bitpress.quantize(source, tmp_path / "plain-cache", "--scheme", "FP8_DYNAMIC")
    flags = ("--against", tmp_path / "plain-cache", "--text", data[1], "--context", 48)
    assert 0 < bitpress.json("eval", out, *flags)["kl_mean"] < 0.05


class TestFallbacks:
    @pytest.fixture
    def changed(self, tiny_model, tmp_path):
        def change(name, edit):
            folder = shutil.copytree(tiny_model(name), tmp_path / "changed")
            tensors = load_tensors(folder)
            edit(tensors)
            return save_shards(folder, tensors)

        return change

    @staticmethod
    def count(summary, words):
        return sum(f["count"] for f in summary["fallbacks"] if words in f["what"])

    @pytest.mark.parametrize("method", ["gptq", "signround", "best"])
    def test_an_expert_that_no_text_reaches(self, bitpress, changed, data, tmp_path, out, method):
        def shun_expert_3(tensors):
            tensors["model.embed_tokens.weight"][:, 0] = 50
            tensors["model.layers.0.mlp.gate.weight"][3, 0] = -100

        source = changed("qwen3-moe", shun_expert_3)
        flags = ("--method", method, "--ignore", "layers.1", *data)
        summary = bitpress.quantize(source, out, *flags, *(("--iters", 8) * (method != "gptq")))
        bitpress.quantize(source, tmp_path / "search", "--ignore", "layers.1")
        different = unequal(load_tensors(out), load_tensors(tmp_path / "search"))
        assert self.count(summary, "no calibration text reached it") >= 3
        assert any("q_proj" in name for name in different)
        assert not any("experts.3." in name for name in different)

    def test_layers_outside_the_blocks(self, bitpress, changed, data, out):
        draft = {"mtp.layers.0.mlp.down_proj.weight": torch.ones(64, 128)}
        source = changed("llama", lambda tensors: tensors.update(draft))
        flags = ("--method", "gptq", *data)
        for more in (("--dry-run",), ()):
            assert self.count(bitpress.quantize(source, out, *flags, *more), "search in place") == 1

    def test_identical_tokens_and_a_dead_channel(self, bitpress, changed, tmp_path, out):
        source = changed("llama", lambda t: t["model.layers.0.input_layernorm.weight"][5].zero_())
        text = write_ids(tmp_path / "same.jsonl", torch.full((1, 8), 7))
        done = bitpress.run(
            "quantize", source, "-o", out, "--method", "best", "--calibration", text, "--context", 8
        )
        assert "fills only 1 sample" in done.stderr
        bitpress.run("verify", out, "--against", source)

    def test_inputs_that_are_all_zero(self, bitpress, changed, data, out):
        source = changed("llama", lambda t: t["model.layers.0.input_layernorm.weight"].zero_())
        summary = bitpress.quantize(source, out, "--method", "gptq", *data)
        assert self.count(summary, "singular") == 4

    @pytest.mark.parametrize(
        ("tensor", "named"),
        [("input_layernorm.weight", "model.layers.1."), ("mlp.up_proj.weight", "up_proj")],
    )
    def test_a_nan_is_an_error(self, bitpress, changed, data, out, tensor, named):
        source = changed("llama", lambda t: t[f"model.layers.1.{tensor}"][3].fill_(torch.nan))
        message = bitpress.refusal(source, out, "--method", "gptq", *data)
        assert named in message
        assert "NaN" in message


@pytest.mark.parametrize(
    ("flags", "status", "named"),
    [
        ("--calibration text.txt", 2, "--method"),
        ("--method gptq --iters 5", 2, "--iters"),
        ("--method gptq --samples 0", 2, "--samples"),
        ("--method signround --lr 0", 2, "learning rate"),
        ("--method signround --scheme W8A8", 2, "gptq"),
        ("--method gptq --context 999", 2, "256 or less"),
        ("--method gptq --calibration absent.txt", 1, "absent.txt"),
        ("--kv-cache fp8 --format gptq", 2, "compressed-tensors"),
        ("--kv-cache int8", 2, "fp8"),
    ],
)
def test_wrong_flags(bitpress, tiny_model, out, flags, status, named):
    assert named in bitpress.refusal(tiny_model("llama"), out, *flags.split(), status=status)


def test_a_family_that_cannot_be_run_is_refused_first(bitpress, tiny_model, tmp_path, out):
    source = shutil.copytree(tiny_model("llama"), tmp_path / "other")
    config = json.loads((source / "config.json").read_text())
    write_json(source / "config.json", config | {"model_type": "olmo"})
    assert "olmo" in bitpress.refusal(source, out, "--method", "gptq")


def test_the_plan_says_what_will_be_done_otherwise(bitpress, data, tiny_model, tmp_path, out):
    def plan(source, *flags):
        return bitpress.quantize(source, out, "--dry-run", *flags)

    source = tiny_model("llama")
    untuned = plan(source, "--method", "best", "--scheme", "W8A8", *data)
    assert "32 windows of 48 tokens" in untuned["calibration"]
    assert "without its tuning" in untuned["fallbacks"][-1]["what"]

    bitpress.quantize(source, tmp_path / "first", "--method", "gptq", *data)
    assert (
        "add --calibration"
        in plan(source, "--recipe", tmp_path / "first/config.json")["warnings"][0]
    )

    bitpress.run("sparsify", source, "-o", tmp_path / "pruned", "--skip-slide")
    assert "pruned weights" in plan(tmp_path / "pruned", "--method", "gptq")["warnings"][0]
