"""`sparsify` against the original converter's outputs, and against NumPy."""

import json
import shutil

import numpy as np
import pytest
import synthetic
from checkpoints import block_linears, differing, folder_bytes, read_json, read_tensors, write_json
from command_line import WRONG_USAGE, partial_of

GOLDEN_RUNS = [4, 6, 8, 10]
DOWN = "model.layers.0.mlp.down_proj.weight"
REPORT = "conversion_report.json"


def runs_of(matrix, run):
    return np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % run))).reshape(len(matrix), -1, run)


def unslide(slid, cols, run):
    """The dense matrix with the same product: each slid column added to the one that it lifts."""
    wide = 4 * (run // 2 - 1)
    j = np.arange(slid.shape[1])
    source = run * (j // wide) + 2 * (j % wide // 4) + j % 4
    dense = np.zeros((len(slid), max(cols, source.max() + 1)), slid.dtype)
    np.add.at(dense, (slice(None), source), slid)
    assert not dense[:, cols:].any()
    return dense[:, :cols]


def pruned(matrix, run):
    runs = runs_of(matrix, run).copy()
    smallest = np.argsort(np.abs(runs.astype(np.float32)), axis=-1, kind="stable")[..., :2]
    np.put_along_axis(runs, smallest, 0, axis=-1)
    return runs.reshape(len(matrix), -1)[:, : matrix.shape[1]]


def magnitudes(matrix, run):
    return np.sort(np.abs(runs_of(matrix, run).astype(np.float32)), axis=-1)


def codes(stored):
    return np.frombuffer(stored.data, np.int8).reshape(stored.shape)


def weights_of(tensors):
    return [f"{module}.weight" for module in block_linears(tensors)]


def without_paths_and_time(report):
    return {k: v for k, v in report.items() if k not in ("input_dir", "output_dir", "elapsed_time")}


@pytest.fixture
def sparsify(bitpress):
    return lambda source, output, *flags: bitpress.json("sparsify", source, "-o", output, *flags)


@pytest.fixture
def refusal(bitpress, out):
    def refusal(source, *flags, status=1):
        message = bitpress.error("sparsify", source, "-o", out, *flags, status=status)
        assert not out.exists() and not partial_of(out).exists()
        return message

    return refusal


@pytest.fixture
def plain(bitpress, tmp_path_factory):
    """A checkpoint's tensors after `dequantize`."""

    def plain(folder):
        target = tmp_path_factory.mktemp("plain") / "model"
        bitpress.dequantize(folder, target, "--dtype", "f32")
        assert not (target / REPORT).exists()
        return {name: tensor.array() for name, tensor in read_tensors(target).items()}

    return plain


def replace_tensors(folder, arrays):
    """Rewrites a one-file checkpoint with these 8-bit arrays put in."""
    tensors = {n: (t.dtype, t.shape, bytes(t.data)) for n, t in read_tensors(folder).items()}
    for name, array in arrays.items():
        tensors[name] = ("I8" if array.dtype == np.int8 else "U8", array.shape, array.tobytes())
    header, offset = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [offset, offset + len(data)],
        }
        offset += len(data)
    text = json.dumps(header).encode()
    body = b"".join(data for _, _, data in tensors.values())
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + body)


def writable_copy(folder, target):
    shutil.copytree(folder, target, copy_function=shutil.copyfile)
    target.chmod(0o755)
    return target


@pytest.mark.parametrize("run", GOLDEN_RUNS)
class TestGolden:
    @pytest.fixture
    def source(self, shared):
        return shared / "golden" / "llama-int8"

    @pytest.fixture
    def golden(self, shared, run):
        return shared / "golden" / f"slidesparse-2_{run}"

    @pytest.fixture
    def golden_pruned(self, source, golden, run):
        dense, slid = read_tensors(source), read_tensors(golden)
        return {n: unslide(codes(slid[n]), dense[n].shape[1], run) for n in weights_of(dense)}

    def test_sliding_is_byte_identical(
        self, sparsify, source, golden, golden_pruned, run, tmp_path, out
    ):
        replace_tensors(writable_copy(source, tmp_path / "pruned"), golden_pruned)
        sparsify(tmp_path / "pruned", out, "--pattern", f"2:{run}", "--skip-prune")
        assert not differing(read_tensors(out), read_tensors(golden))

    def test_pruning_removes_the_same_magnitudes(self, sparsify, source, golden_pruned, run, out):
        sparsify(source, out, "--pattern", f"{run - 2}:{run}")
        ours = read_tensors(out)
        for name, theirs in golden_pruned.items():
            dense = unslide(codes(ours[name]), theirs.shape[1], run)
            np.testing.assert_array_equal(magnitudes(dense, run), magnitudes(theirs, run))

    def test_the_manifests_equal_the_originals(self, sparsify, source, golden, out):
        summary = sparsify(source, out, "--recipe", golden / REPORT)
        for name in ("config.json", "slidesparse_config.json"):
            assert (out / name).read_bytes() == (golden / name).read_bytes()
        ours, theirs = (without_paths_and_time(read_json(f / REPORT)) for f in (out, golden))
        assert json.dumps(ours) == json.dumps(theirs)
        assert 0 < read_json(out / REPORT)["elapsed_time"] <= summary["seconds"]
        assert summary["output_bytes"] == folder_bytes(out)
        assert [r["loads"] for r in summary["runtimes"]] == [False, False, True]

    def test_the_originals_output_is_read(self, bitpress, plain, source, golden, golden_pruned):
        assert bitpress.json("inspect", golden)["format"] == "slidesparse"
        assert 0 < bitpress.json("verify", golden, "--against", source)["relative_error"] < 0.5
        decoded, stored = plain(golden), read_tensors(source)
        for name, dense in golden_pruned.items():
            np.testing.assert_array_equal(decoded[name], dense * stored[name + "_scale"].array())

    def test_the_originals_compressed_forms(self, bitpress, plain, golden, golden_pruned, tmp_path):
        def variant(stage, arrays):
            folder = writable_copy(golden, tmp_path / stage)
            replace_tensors(folder, arrays)
            report = read_json(folder / REPORT)
            for layer in report["files"][0]["layers"]:
                layer["result"]["stages"].append({"name": stage})
            write_json(folder / REPORT, report)
            return folder

        arrays = {}
        for name in golden_pruned:
            quads = runs_of(codes(read_tensors(golden)[name]), 4)
            lanes = np.argsort(quads == 0, axis=-1, kind="stable")[..., :2]
            values = np.take_along_axis(quads, lanes, axis=-1)
            arrays[name] = values.reshape(len(quads), -1)
            arrays[name + "_meta"] = ((lanes * (values != 0)) @ [1, 4]).astype(np.uint8)
        np.testing.assert_equal(plain(variant("compress_fake", arrays)), plain(golden))

        opaque = variant("compress", {name: np.zeros(999, np.uint8) for name in golden_pruned})
        assert "cuSPARSELt" in bitpress.error("verify", opaque)


def test_the_published_report_is_repeated(sparsify, shared, tmp_path, out):
    source = synthetic.write_checkpoint(
        tmp_path / "source", synthetic.as_int8(synthetic.llama_3_2_1b()), sparse=True
    )
    sparsify(source, out, "--pattern", "2:4")
    published = read_json(shared / "manifests" / "slidesparse-llama3.2-1b-int8.json")
    report = read_json(out / REPORT)
    assert json.dumps(without_paths_and_time(report)) == json.dumps(
        without_paths_and_time(published)
    )
    assert (report["total_layers_processed"], report["total_layers_skipped"]) == (112, 147)


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
@pytest.mark.parametrize("run", [4, 6, 8, 14, 16])
def test_floats_keep_their_type_in_every_storage(bitpress, sparsify, plain, tmp_path, dtype, run):
    source = synthetic.write_checkpoint(tmp_path / "source", synthetic.llama(dtype=dtype))
    expected = {name: tensor.array() for name, tensor in read_tensors(source).items()}
    expected |= {name: pruned(expected[name], run) for name in weights_of(expected)}
    for name, flags in {"slid": [], "pruned": ["--skip-slide"], "small": ["--compress"]}.items():
        sparsify(source, tmp_path / name, "--pattern", f"2:{run}", *flags)
        assert read_tensors(tmp_path / name)[DOWN].dtype == dtype
        assert bitpress.json("verify", tmp_path / name)["ok"]
        np.testing.assert_equal(plain(tmp_path / name), expected)
    slid = read_tensors(tmp_path / "slid")[DOWN].array()
    assert np.count_nonzero(runs_of(slid, 4), axis=-1).max() == 2
    np.testing.assert_array_equal(unslide(slid, expected[DOWN].shape[1], run), expected[DOWN])


@pytest.mark.parametrize("scheme", ["W8A8", "FP8_DYNAMIC"])
def test_one_pass_equals_quantizing_and_then_sparsifying(
    bitpress, sparsify, llama, tmp_path, out, scheme
):
    summary = sparsify(llama, out, "--scheme", scheme)
    assert any("larger, by 50%" in warning for warning in summary["warnings"])
    bitpress.quantize(llama, tmp_path / "dense", "--scheme", scheme, "--method", "rtn")
    sparsify(tmp_path / "dense", tmp_path / "slid")
    assert not differing(read_tensors(out), read_tensors(tmp_path / "slid"))
    assert read_json(out / "config.json") == read_json(tmp_path / "dense" / "config.json")

    sparsify(llama, tmp_path / "again", "--recipe", out / REPORT)
    assert not differing(read_tensors(out), read_tensors(tmp_path / "again"))


@pytest.mark.parametrize(("run", "bits"), [(4, 3), (8, 5)])
def test_the_compressed_form_is_small_and_as_specified(
    bitpress, sparsify, llama, tmp_path, out, run, bits
):
    bitpress.quantize(llama, tmp_path / "dense", "--scheme", "W8A8")
    sparsify(tmp_path / "dense", out, "--pattern", f"2:{run}", "--compress")
    assert folder_bytes(out) < folder_bytes(tmp_path / "dense")

    expected = pruned(codes(read_tensors(tmp_path / "dense")[DOWN]), run)
    tensors, (rows, cols) = read_tensors(out), expected.shape
    stream = np.frombuffer(tensors[DOWN + "_positions"].data, np.uint8).reshape(rows, -1)
    stream = np.unpackbits(stream, axis=1, bitorder="little")[:, : cols // run * bits]
    positions = stream.reshape(rows, -1, bits) @ (1 << np.arange(bits))
    kept = np.array([[k not in (i, j) for k in range(run)] for j in range(run) for i in range(j)])
    dense = np.zeros_like(expected)
    dense[kept[positions].reshape(rows, cols)] = codes(tensors[DOWN]).ravel()
    np.testing.assert_array_equal(dense, expected)


def test_random_pruning_is_even_and_follows_only_the_seed(sparsify, llama, tmp_path):
    def zeros(name, *flags):
        sparsify(llama, tmp_path / name, "--method", "random", "--skip-slide", *flags)
        return runs_of(read_tensors(tmp_path / name)[DOWN].array() == 0, 8)

    first = zeros("a", "--seed", 1, "--threads", 1)
    assert (first.sum(axis=-1) == 2).all()
    np.testing.assert_allclose(first.mean(axis=(0, 1)), 0.25, atol=0.03)
    assert (first == zeros("b", "--recipe", tmp_path / "a" / REPORT, "--threads", 3)).all()
    assert (first != zeros("c", "--seed", 2)).any()


def test_bitnet_is_the_originals_ternary_mode(sparsify, plain, llama, out):
    sparsify(llama, out, "--bitnet")
    weight, tensors = read_tensors(llama)[DOWN].array(), read_tensors(out)
    mean = np.abs(weight).mean(dtype=np.float64)
    ternary = np.clip(np.rint(pruned(weight, 8) / mean), -1, 1)
    np.testing.assert_array_equal(unslide(codes(tensors[DOWN]), weight.shape[1], 8), ternary)
    scale = tensors[DOWN + "_scale"]
    assert (scale.dtype, list(scale.shape)) == ("BF16", [1])
    assert scale.array()[0] == pytest.approx(mean, rel=2**-8)

    # The original leaves config.json as the float model had it.
    shutil.copyfile(llama / "config.json", out / "config.json")
    np.testing.assert_array_equal(plain(out)[DOWN], ternary * scale.array())


def test_gpt2_is_pruned_along_its_inputs(sparsify, plain, tmp_path):
    name = "transformer.h.0.attn.c_attn.weight"
    model = synthetic.Model({"model_type": "gpt2"}, {name: synthetic.Tensor("F32", (70, 210))})
    source = synthetic.write_checkpoint(tmp_path / "source", model)
    for folder, flags in {"slid": [], "pruned": ["--skip-slide"], "small": ["--compress"]}.items():
        sparsify(source, tmp_path / folder, *flags)
        expected = pruned(read_tensors(source)[name].array().T, 8).T
        np.testing.assert_array_equal(plain(tmp_path / folder)[name], expected)


class TestAwkwardSources:
    def test_a_dense_source_is_not_slid_without_pruning(self, refusal, llama):
        for flags in ([], ["--compress"]):
            assert "is not 2:8 sparse" in refusal(llama, "--skip-prune", *flags)

    def test_a_pruned_source_is(self, sparsify, llama, tmp_path, out):
        sparsify(llama, tmp_path / "pruned", "--skip-slide")
        sparsify(tmp_path / "pruned", out, "--skip-prune")
        sparsify(llama, tmp_path / "direct")
        assert not differing(read_tensors(out), read_tensors(tmp_path / "direct"))

    @pytest.mark.parametrize("flags", [[], ["--compress"], ["--pattern", "2:4"]], ids=str)
    def test_nothing_is_slid_twice(self, sparsify, refusal, llama, tmp_path, flags):
        sparsify(llama, tmp_path / "slid", *flags)
        assert "is already 2:" in refusal(tmp_path / "slid")
        (tmp_path / "slid" / REPORT).unlink()
        assert REPORT in refusal(tmp_path / "slid")

    @pytest.mark.parametrize(
        "flags",
        [
            "--bits 4",
            "--format compressed-tensors --bits 8 --group-size 32",
            "--format compressed-tensors --bits 8 --group-size -1 --asym",
            "--scheme FP8_BLOCK",
        ],
    )
    def test_packed_codes_group_scales_and_zero_points_are_decoded_first(
        self, bitpress, sparsify, plain, llama, tmp_path, out, flags
    ):
        bitpress.quantize(llama, tmp_path / "packed", *flags.split())
        assert any(
            "decoded" in warning for warning in sparsify(tmp_path / "packed", out)["warnings"]
        )
        bitpress.dequantize(tmp_path / "packed", tmp_path / "dense")
        expected = pruned(read_tensors(tmp_path / "dense")[DOWN].array(), 8)
        np.testing.assert_array_equal(plain(out)[DOWN], expected)
        assert "quantization_config" not in read_json(out / "config.json")

    def test_a_float_layer_of_an_8_bit_model_stays_dense(
        self, bitpress, sparsify, llama, tmp_path, out
    ):
        bitpress.quantize(llama, tmp_path / "int8", "--scheme", "W8A8", "--ignore", "down_proj")
        assert sparsify(tmp_path / "int8", out)["runtimes"][2]["loads"]
        assert read_tensors(out)[DOWN] == read_tensors(llama)[DOWN]

    @pytest.mark.parametrize("pattern", ["2:2", "2:7", "1:4", "3:8", "4:8", "2:18", "28", "2:8:8"])
    def test_an_impossible_pattern_is_wrong_usage(self, refusal, llama, pattern):
        assert "2:16" in refusal(llama, "--pattern", pattern, status=WRONG_USAGE)

    def test_a_missing_shard_is_refused(self, refusal, sharded_llama):
        shard = sorted(sharded_llama.glob("*.safetensors"))[1]
        shard.unlink()
        assert shard.name in refusal(sharded_llama)

    @pytest.mark.parametrize("flags", [[], ["--method", "random"], ["--bitnet"]], ids=str)
    def test_a_nan_is_named(self, refusal, llama, tmp_path, flags):
        weight = read_tensors(llama)[DOWN].array().copy()
        weight[5, 5] = np.nan
        source = synthetic.write_checkpoint(
            tmp_path / "nan", synthetic.llama(), values={DOWN: weight}
        )
        assert DOWN in refusal(source, *flags)

    @pytest.mark.parametrize("flags", [[], ["--skip-slide"]], ids=str)
    def test_verify_measures_the_pattern(self, bitpress, sparsify, llama, out, flags):
        sparsify(llama, out, "--scheme", "W8A8", *flags)
        damaged = codes(read_tensors(out)[DOWN]).copy()
        damaged[3, :8] = 1
        replace_tensors(out, {DOWN: damaged})
        assert "row 3" in bitpress.error("verify", out)


def test_either_manifest_repeats_bitnet(bitpress, llama, tmp_path, out):
    first = bitpress.json("sparsify", llama, "-o", tmp_path / "first", "--bitnet")
    recipe = tmp_path / "first" / "slidesparse_config.json"
    assert (
        bitpress.json("sparsify", llama, "-o", out, "--recipe", recipe)["groups"] == first["groups"]
    )


def test_a_slid_checkpoint_without_its_manifests_is_refused(bitpress, llama, out):
    bitpress.run("sparsify", llama, "-o", out, "--pattern", "2:6")
    for name in ("slidesparse_config.json", "conversion_report.json"):
        (out / name).unlink()
    assert "conversion_report.json" in bitpress.error("verify", out)


def test_the_report_lists_each_layer_under_its_shard(sparsify, llama, out):
    sparsify(llama, out, "--pattern", "2:8", "--max-shard-size", "20KB")
    shard_of = read_json(out / "model.safetensors.index.json")["weight_map"]
    files = read_json(out / REPORT)["files"]
    listed = {layer["key"]: file["file"] for file in files for layer in file["layers"]}
    assert listed == {name: shard_of[name] for name in weights_of(read_tensors(llama))}
    assert not all(file["layers"] for file in files)  # the embedding's shard has none
