"""GGUF's block types and presets, against the gguf package and llama-quantize."""

import json
import re

import gguf
import numpy as np
import pytest
import synthetic
from command_line import WRONG_USAGE
from gguf_files import run_llama, save_with_a_merge, tensors_in, types_in, values_in

SIMPLE = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
CODEBOOKS = ["IQ3_XXS", "IQ3_S", "IQ2_XXS", "IQ2_XS", "IQ2_S"]
BOTH = [*SIMPLE, *CODEBOOKS, "Q2_K", "Q6_K", "IQ4_NL", "IQ4_XS"]  # a type, and a preset
WRITTEN = [*BOTH, "Q3_K", "Q4_K", "Q5_K"]
PRESETS = [*BOTH, "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M"]
PRESETS += ["IQ3_M", "IQ2_M"]
UP, GGUF_UP = "model.layers.0.mlp.up_proj.weight", "blk.0.ffn_up.weight"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    model = synthetic.llama(hidden=256, intermediate=512, layers=1)
    return synthetic.write_checkpoint(tmp_path_factory.mktemp("wide") / "model", model)


def with_up_as(name: str) -> tuple[str, ...]:
    return "--layer-config", json.dumps({"ffn_up": name})


@pytest.mark.parametrize("name", WRITTEN)
def test_the_gguf_package_decodes_our_blocks_to_our_values(bitpress, decode, wide, tmp_path, name):
    path = tmp_path / "model.gguf"
    bitpress.quantize(wide, path, *with_up_as(name))
    assert types_in(path)[GGUF_UP] == name
    ours, source = decode(path)[UP].numpy(), decode(wide)[UP].numpy()
    assert np.array_equal(values_in(path)[GGUF_UP], ours)
    bits = 8 * tensors_in(path)[GGUF_UP].n_bytes / ours.size
    assert np.square(ours - source).sum() < 6 * 4.0**-bits * np.square(source).sum()


@pytest.mark.parametrize("name", [*WRITTEN, "IQ1_S", "IQ1_M", "MXFP4"])
def test_random_blocks_decode_as_in_the_gguf_package(bitpress, decode, wide, tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (8192, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        blocks = blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)]
    blocks = blocks[: 512 * 256 // weights].reshape(512, -1)

    bitpress.quantize(wide, tmp_path / "ours.gguf")
    reader = gguf.GGUFReader(tmp_path / "ours.gguf")
    writer = gguf.GGUFWriter(tmp_path / "theirs.gguf", "llama")
    for key, field in reader.fields.items():
        if key.startswith("llama."):
            writer.add_key_value(key, field.contents(), field.types[0])
    for tensor in reader.tensors:
        data, own = (blocks, kind) if tensor.name == GGUF_UP else (tensor.data, tensor.tensor_type)
        writer.add_tensor(tensor.name, data, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    ours = decode(tmp_path / "theirs.gguf")[UP].numpy()
    assert np.array_equal(ours, gguf.dequantize(blocks, kind))


@pytest.mark.parametrize("scheme", SIMPLE)
def test_rtn_has_the_bytes_of_llama_quantize(bitpress, wide, tmp_path, scheme):
    plain, ours, theirs = (tmp_path / f"{name}.gguf" for name in ("plain", "ours", "theirs"))
    bitpress.quantize(wide, plain, "--scheme", "BF16")
    bitpress.quantize(wide, ours, "--scheme", scheme, "--method", "rtn")
    run_llama("llama-quantize", plain, theirs, scheme, 1)
    expected = {name: t for name, t in tensors_in(theirs).items() if t.tensor_type.name == scheme}
    assert len(expected) >= 8
    for name, tensor in tensors_in(ours).items():
        assert name not in expected or np.array_equal(tensor.data, expected[name].data), name


SHAPES = {
    "deep": synthetic.llama(hidden=256, layers=17, heads=4, kv_heads=4, vocab=32),
    "shared-keys": synthetic.llama(hidden=256, layers=9, heads=8, kv_heads=2, vocab=32, tied=True),
    "narrow": synthetic.llama(hidden=96, intermediate=288, layers=8, heads=3, kv_heads=1, vocab=32),
    "odd": synthetic.llama(hidden=96, intermediate=272, heads=3, kv_heads=1, vocab=32),
    "70b": synthetic.llama(hidden=256, layers=80, heads=4, kv_heads=2, vocab=32),
}


def llama_quantizes_types(path, scheme, *flags) -> dict[str, str]:
    printed = run_llama("llama-quantize", "--dry-run", *flags, path, scheme)
    lines = re.findall(r"\] +(\S+) +- \[.*type = +(\w+),(?:.*\((\w+)\))?", printed)
    return {name: (new or old).upper() for name, old, new in lines}


@pytest.mark.parametrize("shape", [*SHAPES, "mixtral"])
@pytest.mark.parametrize("with_data", [False, True])
def test_presets_give_each_tensor_llama_quantizes_type(bitpress, tmp_path, shape, with_data):
    if shape == "mixtral":
        from tiny_models import TinyModel

        sizes = {"hidden_size": 256, "intermediate_size": 256, "num_local_experts": 8}
        source = save_with_a_merge(TinyModel("mixtral", sizes), tmp_path / "source")
    else:
        source = synthetic.write_checkpoint(tmp_path / "source", SHAPES[shape], sparse=True)
    plain, imatrix = tmp_path / "plain.gguf", tmp_path / "imatrix.gguf"
    bitpress.quantize(source, plain, "--scheme", "F16")
    flags = ("--imatrix", imatrix) if with_data else ()
    if with_data:
        (tmp_path / "ids.jsonl").write_text(json.dumps({"input_ids": list(range(8))}))
        text = ("--calibration", tmp_path / "ids.jsonl", "--context", 8)
        bitpress.run("imatrix", source, "-o", imatrix, *text)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 80)

    def gguf_name(name: str) -> str:
        return names.get_name(re.sub(r"experts\.\d+", "experts", name), try_suffixes=(".weight",))

    for scheme in ("Q3_K_M", "Q4_K_M", "IQ2_M") if shape in ("odd", "70b") else PRESETS:
        theirs = llama_quantizes_types(plain, scheme, *flags)
        plan = bitpress.quantize(
            source, tmp_path / "x.gguf", "--scheme", scheme, "--dry-run", *flags
        )
        ours = {
            gguf_name(t["name"]): "F32" if t["action"] == "copied" else t["detail"].split()[-1]
            for t in plan["tensors"]
        }
        assert ours == theirs, scheme


def test_a_type_that_does_not_divide_the_rows_is_counted(bitpress, llama, tmp_path):
    summary = bitpress.quantize(llama, tmp_path / "model.gguf")
    counts = {fallback["what"]: fallback["count"] for fallback in summary["fallbacks"]}
    assert counts["Q5_0 in place of Q4_K, whose blocks of 256 do not divide 128 columns"] == 12


def test_patterns_take_either_kind_of_name(bitpress, wide, tmp_path):
    flags = ("--layer-config", '{"attn_v": "q8_0", "mlp.up_proj": "IQ4_XS"}', "--ignore", "output")
    bitpress.quantize(wide, tmp_path / "model.gguf", *flags, "--ignore", "k_proj")
    types = types_in(tmp_path / "model.gguf")
    named = ("blk.0.attn_v", "blk.0.ffn_up", "output", "blk.0.attn_k", "blk.0.attn_output")
    assert [types[f"{name}.weight"] for name in named] == ["Q8_0", "IQ4_XS", "BF16", "BF16", "Q4_K"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--bits", 4), "no use for --bits; name a --scheme"),
        (("--scheme", "W4A16"), "not a scheme of GGUF; use Q4_K_M"),
        (("--method", "signround"), "cannot tune Q4_K; use --method gptq"),
        (("--scheme", "BF16", "--method", "gptq"), "too little to need data"),
        (("--size", "1MB", "--scheme", "Q4_K_M"), "leave out --scheme"),
        (("--size", "1MB", "--options", "Q4_K_M"), "no GGUF type that bitpress writes; use Q4_0"),
        (with_up_as("IQ1_S"), "no GGUF type that bitpress writes"),
        (("--layer-config", '{"ffn_up": {"bits": 8}}'), "gives types by pattern"),
        (("--ignore", "ffn_upp"), "--ignore ffn_upp"),
    ],
)
def test_flags_that_do_not_suit_gguf_are_refused(bitpress, llama, tmp_path, flags, words):
    assert words in bitpress.refusal(llama, tmp_path / "model.gguf", *flags, status=WRONG_USAGE)


def test_a_preset_implies_the_format(bitpress, llama, out):
    assert bitpress.quantize(llama, out, "--scheme", "q5_k_m")["format"] == "gguf"
    assert gguf.GGUFReader(out / "model.gguf").fields["general.file_type"].contents() == 17


def test_two_bits_without_data_come_with_a_warning(bitpress, wide, tmp_path):
    def warns(scheme: str) -> bool:
        plan = bitpress.quantize(wide, tmp_path / "model.gguf", "--scheme", scheme, "--dry-run")
        return any("--method fast" in warning for warning in plan["warnings"])

    assert warns("IQ2_XS") and not warns("Q3_K_S")


def test_a_later_pattern_wins(bitpress, wide, tmp_path):
    types = '{"*": "Q4_K", "token_embd": "Q8_0"}'
    bitpress.quantize(wide, tmp_path / "model.gguf", "--layer-config", types)
    assert sorted(types_in(tmp_path / "model.gguf").values()) == 3 * ["F32"] + 8 * ["Q4_K"] + [
        "Q8_0"
    ]


def test_a_named_type_may_be_plain_and_falls_back_like_a_presets(bitpress, tmp_path):
    source = synthetic.write_checkpoint(tmp_path / "tied", synthetic.llama(tied=True))
    flags = ("--layer-config", '{"*": "Q4_K", "output": "f16"}')
    summary = bitpress.quantize(source, tmp_path / "model.gguf", *flags)
    types = types_in(tmp_path / "model.gguf")
    named = ("token_embd", "blk.0.attn_v", "blk.0.ffn_down")
    assert [types[f"{name}.weight"] for name in named] == ["F16", "Q5_0", "Q4_K"]
    assert [fallback["count"] for fallback in summary["fallbacks"]] == [12]


def test_a_ggufs_own_description_is_carried_over(bitpress, llama, tmp_path):
    bitpress.quantize(llama, tmp_path / "plain.gguf", "--scheme", "BF16")
    settings = ("general.sampling.temp=float:0.5", "general.base_model.count=int:1")
    flags = [word for setting in settings for word in ("--override-kv", setting)]
    run_llama("llama-quantize", *flags, tmp_path / "plain.gguf", tmp_path / "more.gguf", "Q8_0", 1)
    bitpress.quantize(tmp_path / "more.gguf", tmp_path / "small.gguf")
    fields = gguf.GGUFReader(tmp_path / "small.gguf").fields
    keys = ("sampling.temp", "base_model.count", "file_type")
    assert [fields[f"general.{key}"].contents() for key in keys] == [0.5, 1, 15]


def test_a_folder_named_like_a_gguf_file_comes_with_a_warning(bitpress, llama, tmp_path):
    assert "only `quantize`" in bitpress.dequantize(llama, tmp_path / "x.gguf")["warnings"][-1]
