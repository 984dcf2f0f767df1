"""The methods that use data, imatrix files and budgets, on GGUF's types."""

import json
import struct

import gguf
import numpy as np
import pytest
import synthetic
import torch
from checkpoints import write_json
from command_line import WRONG_USAGE
from gguf_files import run_llama, save_with_a_merge, tensors_in, types_in, values_in
from tiny_models import DELTA_NET, EXPERTS, TinyModel
from torch_checkpoints import load_tensors, save_shards

WIDE = {"hidden_size": 256, "intermediate_size": 256}
DELTA = DELTA_NET | WIDE | {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
MIXTURE = EXPERTS | {"norm_topk_prob": True}
CONTEXT, WINDOWS = 64, 16


def with_uneven_inputs(model: TinyModel, folder):
    """Some channels are far stronger than others, as in a trained model."""
    from safetensors.torch import load_file, save_file

    weights = load_file(save_with_a_merge(model, folder) / "model.safetensors")
    for name, weight in weights.items():
        if name.endswith("layernorm.weight") or name == "model.norm.weight":
            weight.mul_(0.4 * torch.randn_like(weight).exp())
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    model = TinyModel("llama", WIDE | {"tie_word_embeddings": True})
    return with_uneven_inputs(model, tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """One byte is one token, for llama.cpp too."""
    path = tmp_path_factory.mktemp("text") / "text.txt"
    letters = np.random.default_rng(0).integers(33, 127, 2 * CONTEXT * WINDOWS, dtype=np.uint8)
    path.write_bytes(letters.tobytes())
    return path


@pytest.fixture(scope="module")
def data(text):
    return "--calibration", text, "--context", CONTEXT, "--samples", WINDOWS


@pytest.fixture
def loss(bitpress, text, tmp_path):
    def loss(source, *flags) -> float:
        bitpress.quantize(source, tmp_path / "model.gguf", "--overwrite", *flags)
        judge = ("--against", source, "--text", text, "--context", CONTEXT)
        return bitpress.json("eval", tmp_path / "model.gguf", *judge)["kl_mean"]

    return loss


@pytest.mark.parametrize("scheme", ["Q4_0", "Q4_K_S", "Q3_K_S", "IQ4_XS", "IQ3_XXS", "IQ2_M"])
def test_each_method_loses_less_than_the_one_before(bitpress, loss, source, data, tmp_path, scheme):
    rtn = loss(source, "--scheme", scheme, "--method", "rtn")
    fast = loss(source, "--scheme", scheme, "--method", "fast", *data)
    gptq = loss(source, "--scheme", scheme, "--method", "gptq", *data)
    assert gptq < 0.9 * fast < 0.8 * rtn
    bitpress.run("verify", tmp_path / "model.gguf", "--against", source)


@pytest.mark.parametrize("method", ["fast", "gptq", "best"])
def test_a_tied_embedding_is_calibrated_as_the_head(bitpress, source, data, tmp_path, method):
    bitpress.quantize(source, tmp_path / "search.gguf")
    summary = bitpress.quantize(source, tmp_path / "data.gguf", "--method", method, *data)
    assert not any("in place of " + method in entry["what"] for entry in summary["fallbacks"])
    before, after = (values_in(tmp_path / f"{name}.gguf") for name in ("search", "data"))
    assert not np.array_equal(before["token_embd.weight"], after["token_embd.weight"])


@pytest.mark.parametrize(
    "model",
    [
        TinyModel("qwen3_5_text", DELTA),
        TinyModel("qwen3_moe", WIDE | MIXTURE | {"moe_intermediate_size": 256}),
    ],
    ids=lambda model: model.model_type,
)
def test_data_helps_reordered_columns_and_stacked_experts(bitpress, loss, data, tmp_path, model):
    source = with_uneven_inputs(model, tmp_path / "source")
    bitpress.run("imatrix", source, "-o", tmp_path / "imatrix.gguf", *data)
    flags = ("--scheme", "Q3_K_S")
    rtn = loss(source, *flags, "--method", "rtn")
    assert loss(source, *flags, "--imatrix", tmp_path / "imatrix.gguf") < 0.95 * rtn
    assert loss(source, *flags, "--method", "fast", *data) < 0.95 * rtn
    assert loss(source, *flags, "--method", "gptq", *data) < 0.7 * rtn


def test_the_threads_do_not_change_gptqs_bytes(bitpress, source, data, tmp_path):
    for threads in (1, 3):
        flags = ("--scheme", "IQ3_M", "--method", "gptq", "--threads", threads)
        bitpress.quantize(source, tmp_path / f"{threads}.gguf", *flags, *data)
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()


def llamas_imatrix(bitpress, source, text, folder, *flags):
    plain, imatrix = folder / "plain.gguf", folder / "theirs.gguf"
    bitpress.quantize(source, plain, "--scheme", "F16", "--ignore", "re:.", "--overwrite")
    windows = ("-c", CONTEXT, "-b", CONTEXT, "--chunks", WINDOWS, "--no-ppl", "-t", 1)
    run_llama("llama-imatrix", "-m", plain, "-f", text, "-o", imatrix, *windows, *flags)
    return imatrix


@pytest.mark.parametrize(
    "model",
    [TinyModel("llama"), TinyModel("qwen3_moe", MIXTURE), TinyModel("qwen3_5_text", DELTA)],
    ids=lambda model: model.model_type,
)
def test_our_imatrix_has_llama_imatrixs_sums(bitpress, text, data, tmp_path, model):
    source = save_with_a_merge(model, tmp_path / "source")
    theirs = tensors_in(llamas_imatrix(bitpress, source, text, tmp_path, "--process-output"))
    bitpress.run("imatrix", source, "-o", tmp_path / "ours.gguf", *data)
    ours = tensors_in(tmp_path / "ours.gguf")
    assert ours.keys() == {name for name in theirs if "ffn_gate_inp" not in name}
    for name, tensor in ours.items():
        np.testing.assert_allclose(
            tensor.data.ravel(), theirs[name].data.ravel(), rtol=0.01, err_msg=name
        )


def test_llama_quantize_takes_our_imatrix(bitpress, source, data, tmp_path):
    bitpress.run("imatrix", source, "-o", tmp_path / "imatrix.gguf", *data)
    bitpress.quantize(source, tmp_path / "plain.gguf", "--scheme", "F16")
    files = (tmp_path / name for name in ("imatrix.gguf", "plain.gguf", "small.gguf"))
    printed = run_llama("llama-quantize", "--imatrix", *files, "IQ2_XS", 1)
    assert "did not find weights" not in printed
    assert "IQ2_XS" in types_in(tmp_path / "small.gguf").values()


def test_both_of_llama_imatrixs_forms_are_read(bitpress, loss, source, text, tmp_path):
    def loss_with(*flags) -> float:
        imatrix = llamas_imatrix(bitpress, source, text, tmp_path, *flags)
        return loss(source, "--scheme", "Q2_K", "--imatrix", imatrix)

    newer = loss_with()
    assert newer < 0.8 * loss(source, "--scheme", "Q2_K", "--method", "rtn")
    assert loss_with("--output-format", "dat") == pytest.approx(newer, rel=0.1)


def test_an_imatrix_serves_other_formats(bitpress, source, text, data, tmp_path):
    bitpress.run("imatrix", source, "-o", tmp_path / "imatrix.gguf", *data)
    losses = []
    for flags in (("--method", "rtn"), ("--imatrix", tmp_path / "imatrix.gguf")):
        summary = bitpress.quantize(source, tmp_path / "out", "--bits", 3, "--overwrite", *flags)
        judge = ("--against", source, "--text", text, "--context", CONTEXT)
        losses.append(bitpress.json("eval", tmp_path / "out", *judge)["kl_mean"])
    assert summary["method"] == "fast" and not summary["fallbacks"]
    assert losses[1] < 0.8 * losses[0]


def older_imatrix(leaf: str, sums: list[float], blocks: int = 2) -> bytes:
    names = [f"blk.{block}.{leaf}.weight".encode() for block in range(blocks)]
    numbers = struct.pack(f"<ii{len(sums)}f", 1, len(sums), *sums)
    entries = (struct.pack("<i", len(name)) + name + numbers for name in names)
    return struct.pack("<i", blocks) + b"".join(entries)


UP = "ffn_up"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is no imatrix"),
        (b"Some text, which was meant for --calibration.", "is no imatrix"),
        (older_imatrix(UP, [1.0] * 256)[:-5], "cut short"),
        (older_imatrix(UP, [1.0] * 128), "has 128 sums, but this model needs 256"),
        (older_imatrix(UP, [float("nan")] * 256), "not finite"),
        (older_imatrix("ssm_out", [1.0] * 256), "for another model"),
        (older_imatrix(UP, [1.0] * 256, blocks=1), "for another model, of 1 block"),
        (older_imatrix(UP, [1.0] * 256, blocks=4), "for another model, of 4 blocks"),
    ],
    ids=range(8),
)
def test_a_bad_imatrix_is_refused(bitpress, source, tmp_path, content, words):
    (tmp_path / "bad.dat").write_bytes(content)
    message = bitpress.refusal(source, tmp_path / "model.gguf", "--imatrix", tmp_path / "bad.dat")
    assert "bad.dat" in message and words in message


def test_layers_that_an_imatrix_lacks_are_counted(bitpress, source, tmp_path):
    (tmp_path / "one.dat").write_bytes(older_imatrix(UP, [1.0] * 256))
    summary = bitpress.quantize(source, tmp_path / "model.gguf", "--imatrix", tmp_path / "one.dat")
    assert [entry["count"] for entry in summary["fallbacks"]] == [13]
    assert summary["calibration"].endswith("one.dat")


@pytest.mark.parametrize("flags", [("--method", "gptq"), ("--samples", 4), ("--time", "1m")])
def test_an_imatrix_goes_with_no_calibration(bitpress, source, tmp_path, flags):
    arguments = (source, tmp_path / "model.gguf", "--imatrix", "x.gguf", *flags)
    assert "--imatrix" in bitpress.refusal(*arguments, status=WRONG_USAGE)


def test_an_imatrix_is_replaced_only_on_request(bitpress, source, data, tmp_path):
    command = ("imatrix", source, "-o", tmp_path / "imatrix.gguf", *data)
    planned = bitpress.json(*command, "--dry-run")
    assert planned["estimated_seconds"] > 0 and not list(tmp_path.iterdir())
    bitpress.run(*command)
    assert "--overwrite" in bitpress.error(*command)
    bitpress.run(*command, "--overwrite")
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [planned["output_bytes"]]
    assert gguf.GGUFReader(tmp_path / "imatrix.gguf").fields["imatrix.chunk_count"].contents() == 16


@pytest.mark.parametrize("method", ["search", "gptq"])
def test_a_mix_fits_a_presets_size_and_loses_less(bitpress, loss, source, data, tmp_path, method):
    flags = ("--method", method, *(data if method == "gptq" else ()))
    preset = loss(source, "--scheme", "Q3_K_M", *flags)
    size = (tmp_path / "model.gguf").stat().st_size
    assert loss(source, "--size", size, *flags) < preset
    assert 0.98 * size < (tmp_path / "model.gguf").stat().st_size <= size
    assert len(set(types_in(tmp_path / "model.gguf").values())) > 3
    run_llama("llama-completion", "-m", tmp_path / "model.gguf", "-p", "ab", "-n", 1, "-t", 1)


def test_a_budget_keeps_to_its_options_and_to_named_tensors(bitpress, source, tmp_path):
    flags = ("--options", "Q3_K,q6_k", "--layer-config", json.dumps({"attn_k": "Q8_0"}))
    summary = bitpress.quantize(source, tmp_path / "model.gguf", "--avg-bits", 5, *flags)
    assert 4.7 < summary["bits_per_weight"] <= 5
    types = types_in(tmp_path / "model.gguf")
    assert {name for name, kind in types.items() if kind == "Q8_0"} == {
        f"blk.{block}.attn_k.weight" for block in range(2)
    }
    assert set(types.values()) == {"F32", "Q3_K", "Q6_K", "Q8_0"}


def test_all_of_a_tensors_experts_share_a_type(bitpress, tmp_path):
    source = synthetic.write_checkpoint(
        tmp_path / "moe", synthetic.qwen3_30b_a3b(1, 8), sparse=True
    )
    plan = bitpress.quantize(source, tmp_path / "model.gguf", "--avg-bits", 4, "--dry-run")
    assert sum("ffn_down_exps" in entry["layers"] for entry in plan["budget"]["mix"]) == 1
    kinds = {t["detail"] for t in plan["tensors"] if t["name"].endswith("down_proj.weight")}
    assert len(kinds) == 1


def test_a_size_that_is_too_small_names_the_least(bitpress, source, tmp_path):
    message = bitpress.refusal(source, tmp_path / "model.gguf", "--size", "100kB")
    least = message.split("--size ")[1].split(",")[0]
    bitpress.quantize(source, tmp_path / "model.gguf", "--size", least)
    assert set(types_in(tmp_path / "model.gguf").values()) == {"F32", "IQ2_XXS"}


def test_no_output_replaces_an_input(bitpress, source, data, tmp_path):
    model, imatrix = tmp_path / "folder" / "model.gguf", tmp_path / "imatrix.gguf"
    bitpress.quantize(source, model.parent, "--scheme", "Q8_0")
    bitpress.run("imatrix", source, "-o", imatrix, *data)
    before = model.read_bytes(), imatrix.read_bytes()
    for command in (
        ("imatrix", model.parent, "-o", model, *data),
        ("quantize", source, "-o", imatrix, "--imatrix", imatrix),
    ):
        assert "never written" in bitpress.error(*command, "--overwrite")
    assert (model.read_bytes(), imatrix.read_bytes()) == before


def test_splits_are_not_said_to_load_in_ollama(bitpress, source, out):
    summary = bitpress.quantize(source, out, "--format", "gguf", "--max-shard-size", "200kB")
    for runtimes in (summary["runtimes"], bitpress.json("inspect", out)["runtimes"]):
        assert [runtime["basis"] for runtime in runtimes] == ["tested", "not checked"]


@pytest.mark.parametrize("method", ["fast", "gptq"])
def test_a_sinks_huge_input_meets_small_weights_in_a_type_without_zero(
    bitpress, source, tmp_path, method
):
    """As in trained models: one token fires a neuron, whose weights are all but one near zero."""
    sink, channel, neuron = 7, 9, 40
    bitpress.dequantize(source, model := tmp_path / "model")
    weights, mlp = load_tensors(model), "model.layers.0.mlp"
    weights["model.embed_tokens.weight"][:, channel] = 0
    weights["model.embed_tokens.weight"][sink, channel] = 100
    weights["model.layers.0.self_attn.o_proj.weight"][channel] = 0
    weights["model.layers.0.post_attention_layernorm.weight"][channel] = 1
    weights[f"{mlp}.gate_proj.weight"][neuron, channel] = 3
    weights[f"{mlp}.up_proj.weight"][neuron, channel] = 3
    weights[f"{mlp}.down_proj.weight"][:, neuron] = 0
    save_shards(model, weights)
    windows = torch.randint(10, 250, (8, 256), generator=torch.Generator().manual_seed(0))
    windows[:, 0] = sink
    text = write_json(tmp_path / "ids.jsonl", {"input_ids": windows.flatten().tolist()})

    flags = ("--scheme", "IQ2_XS", "--method", method, "--calibration", text, "--context", 256)
    bitpress.quantize(model, tmp_path / "model.gguf", *flags)
    sizes = np.abs(values_in(tmp_path / "model.gguf")["blk.0.ffn_down.weight"])
    assert sizes[:, neuron].mean() < 0.03 * sizes.mean()
