"""The kinds of source that bitpress takes, and that nothing in them is dropped."""

import pytest
import synthetic
from autoround_reference import Scheme, read_layers, round_to_nearest
from checkpoints import INDEX, differing, digests, packed_modules, read_json, read_tensors

SIDE_FILES = {
    "tokenizer.json": b'{"version":  "1.0"}\r\n',
    "tokenizer.model": bytes(range(256)),
    "generation_config.json": b"{}",
    "preprocessor_config.json": b"{}",
    "chat_template.jinja": b"{{ messages }}",
    "additional_chat_templates/tools.jinja": b"{{ tools }}",
    "merges.txt": b"",
    "modeling_custom.py": b"raise SystemExit(3)\n",
}
OTHER_WEIGHTS = ["pytorch_model.bin", "model.onnx", "tf_model.h5", "consolidated.safetensors"]


def add_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def test_shards_give_the_same_tensors_as_one_file(bitpress, sharded_llama, quantized, out):
    bitpress.quantize(sharded_llama, out)
    assert differing(read_tensors(out), read_tensors(quantized)) == []


def test_shard_names_come_from_the_index(bitpress, sharded_llama, quantized, out):
    for shard in sharded_llama.glob("*.safetensors"):
        shard.rename(shard.with_name(shard.name.replace("model-", "model.safetensors-")))
    index = sharded_llama / INDEX
    index.write_text(index.read_text().replace("model-", "model.safetensors-"))

    bitpress.quantize(sharded_llama, out)
    assert differing(read_tensors(out), read_tensors(quantized)) == []


def test_a_lone_safetensors_file_is_a_model(bitpress, llama, quantized, tmp_path, out):
    bitpress.quantize((llama / "model.safetensors").rename(tmp_path / "lone.safetensors"), out)
    assert packed_modules(read_tensors(out)) == packed_modules(read_tensors(quantized))
    assert bitpress.json("verify", out)["ok"]


def test_unaligned_tensor_data_is_read(bitpress, llama, quantized, out):
    file = llama / "model.safetensors"
    content = file.read_bytes()
    length = int.from_bytes(content[:8], "little")
    header, data = content[8 : 8 + length], content[8 + length :]
    file.write_bytes((length + 1).to_bytes(8, "little") + header + b" " + data)

    bitpress.quantize(llama, out)
    assert digests(out) == digests(quantized)


def test_a_snapshot_of_symlinks_gives_real_files(bitpress, sharded_llama, tmp_path, out):
    add_files(sharded_llama, {"tokenizer.json": b"{}", "chat_template.jinja": b"{{ messages }}"})
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "commit"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for name, digest in digests(sharded_llama).items():
        (blobs / digest).write_bytes((sharded_llama / name).read_bytes())
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    before = digests(blobs)

    bitpress.quantize(snapshot, out)
    bitpress.quantize(sharded_llama, tmp_path / "expected")
    assert digests(out) == digests(tmp_path / "expected")
    assert not any(path.is_symlink() or path.stat().st_nlink > 1 for path in out.iterdir())
    assert digests(blobs) == before


def test_side_files_are_copied_as_they_are(bitpress, llama, out):
    add_files(llama, SIDE_FILES)
    bitpress.quantize(llama, out)
    assert {name: (out / name).read_bytes() for name in SIDE_FILES} == SIDE_FILES


def test_other_copies_of_the_weights_are_left_out_and_listed(bitpress, sharded_llama, out):
    add_files(sharded_llama, dict.fromkeys(OTHER_WEIGHTS, b"weights"))
    summary = bitpress.quantize(sharded_llama, out)
    assert sorted(summary["left_out"]) == sorted(OTHER_WEIGHTS)
    assert not set(OTHER_WEIGHTS) & set(digests(out))


def test_every_tensor_is_compressed_or_copied_and_counted(bitpress, tmp_path, out):
    model = synthetic.qwen3_5()
    model.tensors["model.language_model.layers.9.mlp.down_proj.weight"] = synthetic.Tensor(
        "BF16", (128, 256)
    )
    model.tensors["logit_scale"] = synthetic.Tensor("F32", ())
    model.tensors["empty"] = synthetic.Tensor("F16", (0, 4))
    source = synthetic.write_checkpoint(tmp_path / "source", model, shard_bytes=500_000)
    summary = bitpress.quantize(source, out)

    before, after = read_tensors(source), read_tensors(out)
    compressed = {f"{module}.weight" for module in packed_modules(after)}
    assert set(differing(after, before)) & set(before) == compressed
    counts = {"compressed": len(compressed), "copied": len(before) - len(compressed)}
    for action, count in counts.items():
        groups = [group for group in summary["groups"] if group["action"] == action]
        assert summary[f"{action}_tensors"] == sum(group["tensors"] for group in groups) == count
    assert {"W4G128", "embedding"} < {group["detail"] for group in summary["groups"]}
    assert sum(group["source_bytes"] for group in summary["groups"]) == model.nbytes
    assert sum(group["output_bytes"] for group in summary["groups"]) == summary["tensor_bytes"]


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantized_source_is_decoded_first(bitpress, quantized, out, bits):
    scheme = Scheme(bits, 64)
    bitpress.quantize(quantized, out, "--method", "rtn", *scheme.flags)

    before, after = read_layers(quantized), read_layers(out)
    assert after.keys() == before.keys()
    for module, layer in after.items():
        assert layer.equals(round_to_nearest(before[module].weight(), scheme)), module
    assert read_json(out / "quantization_config.json")["bits"] == bits


def test_an_int8_source_is_never_taken_for_plain_numbers(bitpress, shared, out):
    source = shared / "golden" / "llama-int8"
    if bitpress.run("quantize", source, "-o", out, status=None).returncode != 0:
        assert "compressed-tensors" in bitpress.refusal(source, out)
        return
    layers = read_layers(out)
    assert layers
    assert all(abs(layer.weight()).mean() < 1 for layer in layers.values())
