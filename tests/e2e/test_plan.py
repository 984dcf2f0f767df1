"""Which tensors get which scheme: roles, patterns, group sizes, fused layers and the dry run."""

import pytest
import synthetic
from autoround_reference import layer_widths
from checkpoints import (
    PACKED_PARTS,
    block_linears,
    folder_bytes,
    matrix_modules,
    packed_modules,
    read_json,
    read_tensors,
)
from command_line import partial_of

LLAMA_LINEARS = block_linears(synthetic.llama().tensors)


@pytest.fixture
def write(tmp_path):
    return lambda model: synthetic.write_checkpoint(tmp_path / "source", model)


def with_tensors(model, shapes):
    extra = {name: synthetic.Tensor("BF16", shape) for name, shape in shapes.items()}
    return synthetic.Model(model.config, model.tensors | extra)


def left_in_float(out, modules):
    return {module for module, widths in layer_widths(out, modules).items() if widths is None}


def runtime(summary, name):
    (entry,) = (entry for entry in summary["runtimes"] if entry["name"] == name)
    return entry


class TestRoles:
    def test_the_default_is_symmetric_w4_g128_by_search(self, bitpress, llama, out):
        summary = bitpress.quantize(llama, out)

        assert (summary["format"], summary["method"]) == ("auto-round", "search")
        assert summary["fallbacks"] == summary["warnings"] == []
        assert read_json(out / "quantization_config.json")["sym"]
        expected = dict.fromkeys(LLAMA_LINEARS, (4, 128)) | {"lm_head": None}
        assert layer_widths(out, set(expected)) == expected

    def test_qwen_keeps_its_head_tower_and_decay_projections(self, bitpress, write, out):
        model = synthetic.qwen3_5()
        bitpress.quantize(write(model), out)

        linears = {module for module in matrix_modules(model.tensors) if "embed" not in module}
        assert left_in_float(out, linears) == {
            module
            for module in linears
            if module.endswith(("lm_head", "in_proj_a", "in_proj_b")) or ".visual." in module
        }
        assert packed_modules(read_tensors(out)) < linears

    def test_routers_stay_in_float_and_experts_are_packed(self, bitpress, write, out):
        blocks = [f"model.layers.{layer}.block_sparse_moe" for layer in range(12)]
        routers = {f"{block}.gate" for block in blocks}
        experts = {f"{block}.experts.0.w{number}" for block in blocks for number in (1, 2, 3)}
        shapes = {f"{module}.weight": (128, 128) for module in routers | experts}
        model = with_tensors(synthetic.llama(layers=12), shapes)
        bitpress.quantize(write(model), out)
        assert left_in_float(out, block_linears(model.tensors)) == routers

    def test_an_unknown_family_has_its_blocks_packed(self, bitpress, write, out):
        linears = {"net.blocks.0.mixer.inner", "net.blocks.0.mixer.outer"}
        shapes = {f"{module}.weight": (128, 128) for module in linears}
        shapes |= {"net.token_embedding.weight": (256, 128), "net.blocks.0.norm.weight": (128,)}
        model = with_tensors(synthetic.Model({"model_type": "novel"}, {}), shapes)
        bitpress.quantize(write(model), out)
        assert packed_modules(read_tensors(out)) == linears


class TestHead:
    def test_include_packs_the_head(self, bitpress, llama, out):
        bitpress.quantize(llama, out, "--include", "lm_head")
        assert layer_widths(out, {"lm_head"}) == {"lm_head": (4, 128)}

    @pytest.mark.parametrize("stored", [False, True], ids=["absent", "stored"])
    def test_a_tied_head_stays_tied(self, bitpress, write, out, stored):
        head = {"lm_head.weight": (256, 128)} if stored else {}
        bitpress.quantize(write(with_tensors(synthetic.llama(tied=True), head)), out)

        assert read_json(out / "config.json")["tie_word_embeddings"]
        tensors = read_tensors(out)
        assert packed_modules(tensors) == LLAMA_LINEARS
        assert stored or "lm_head.weight" not in tensors

    def test_include_unties_a_tied_head(self, bitpress, write, out):
        source = write(synthetic.llama(tied=True))
        bitpress.quantize(source, out, "--include", "lm_head")

        assert not read_json(out / "config.json")["tie_word_embeddings"]
        assert layer_widths(out, {"lm_head"}) == {"lm_head": (4, 128)}
        embedding = "model.embed_tokens.weight"
        assert read_tensors(out)[embedding] == read_tensors(source)[embedding]

    def test_an_embedding_that_no_runtime_could_load_is_refused(self, bitpress, llama, out):
        message = bitpress.refusal(llama, out, "--include", "embed_tokens", status=None)
        assert "embed_tokens" in message


class TestPatterns:
    MODEL = synthetic.llama(layers=12)
    LINEARS = block_linears(MODEL.tensors)

    @pytest.mark.parametrize(
        ("patterns", "kept"),
        [
            (["layers.1"], [".layers.1."]),
            (["down_proj"], [".down_proj"]),
            (["layers.*.mlp"], [".mlp."]),
            (["layers.1*"], [".layers.1.", ".layers.10.", ".layers.11."]),
            ([r"re:.*layers\.(2|3)\..*"], [".layers.2.", ".layers.3."]),
            (["layers.0", "o_proj"], [".layers.0.", ".o_proj"]),
        ],
        ids=" ".join,
    )
    def test_ignore_keeps_what_it_matches(self, bitpress, write, out, patterns, kept):
        flags = [word for pattern in patterns for word in ("--ignore", pattern)]
        bitpress.quantize(write(self.MODEL), out, *flags)
        assert left_in_float(out, self.LINEARS) == {
            module for module in self.LINEARS if any(part in module for part in kept)
        }

    @pytest.mark.parametrize("flag", ["--ignore", "--include"])
    @pytest.mark.parametrize("pattern", ["layers.7", "own_proj", "re:^nothing", "re:("])
    def test_a_pattern_that_matches_nothing_is_an_error(self, bitpress, llama, out, flag, pattern):
        message = bitpress.refusal(llama, out, flag, pattern, status=None)
        assert pattern.removeprefix("re:") in message


class TestFusedLayers:
    @pytest.mark.parametrize(
        ("parent", "names"),
        [
            ("layers.3.self_attn", ["k_proj", "q_proj", "v_proj"]),
            ("layers.0.mlp", ["up_proj", "gate_proj"]),
            ("layers.1.linear_attn", ["in_proj_z", "in_proj_qkv"]),
        ],
        ids=["qkv", "gate_up", "qkvz"],
    )
    def test_ignoring_one_keeps_its_partners(self, bitpress, write, out, parent, names):
        model = synthetic.qwen3_5()
        summary = bitpress.quantize(write(model), out, "--ignore", f"model.*.{parent}.{names[0]}")

        linears = {m for m in block_linears(model.tensors) if not m.endswith(("_a", "_b"))}
        partners = {f"model.language_model.{parent}.{name}" for name in names}
        assert left_in_float(out, linears) == partners
        assert summary["fallbacks"] or summary["warnings"]

    def test_an_absent_partner_changes_nothing(self, bitpress, write, out):
        model = synthetic.llama()
        del model.tensors["model.layers.1.self_attn.v_proj.weight"]
        bitpress.quantize(write(model), out)
        assert left_in_float(out, block_linears(model.tensors)) == set()


class TestGroupSize:
    @pytest.mark.parametrize(("width", "group_size"), [(576, 64), (160, 32)])
    def test_one_smaller_size_is_taken_and_shown(self, bitpress, write, out, width, group_size):
        summary = bitpress.quantize(write(synthetic.llama(intermediate=width)), out)

        assert set(layer_widths(out, LLAMA_LINEARS).values()) == {(4, group_size)}
        assert str(group_size) in str([summary["fallbacks"], summary["warnings"]])

    def test_a_named_size_that_does_not_fit_is_refused(self, bitpress, write, out):
        source = write(synthetic.llama(intermediate=576))
        message = bitpress.refusal(source, out, "--group-size", 128, status=None)
        assert all(word in message for word in ("down_proj", "576", "64"))

    def test_a_layer_that_32_does_not_divide_stays_in_float(self, bitpress, write, out):
        summary = bitpress.quantize(write(synthetic.llama(intermediate=200)), out)

        assert layer_widths(out, LLAMA_LINEARS) == {
            module: None if ".mlp." in module else (4, 128) for module in LLAMA_LINEARS
        }
        assert sum(fallback["count"] for fallback in summary["fallbacks"]) == 6


class TestRuntimes:
    @pytest.mark.parametrize("bits", [4, 8])
    def test_symmetric_4_and_8_bits_load_in_both(self, bitpress, llama, out, bits):
        summary = bitpress.quantize(llama, out, "--bits", bits)
        assert runtime(summary, "transformers")["loads"]
        assert runtime(summary, "vLLM")["loads"]

    @pytest.mark.parametrize("flags", [["--bits", "2"], ["--bits", "3"], ["--asym"]], ids=" ".join)
    def test_what_vllm_may_not_load_gets_a_warning(self, bitpress, llama, out, flags):
        warning = bitpress.run("quantize", llama, "-o", out, *flags).stderr
        assert "bitpress: warning: " in warning
        assert "--format compressed-tensors" in warning

        description = bitpress.json("inspect", out)
        assert runtime(description, "transformers")["loads"]
        vllm = runtime(description, "vLLM")
        assert not vllm["loads"] if flags == ["--asym"] else "Humming" in vllm["note"]

    @pytest.mark.parametrize(("width", "sizes"), [(1024, [1, 2, 4]), (768, [1, 2]), (384, [1])])
    def test_tensor_parallel_shards_hold_whole_groups(self, bitpress, write, out, width, sizes):
        model = synthetic.llama(hidden=512, intermediate=width, kv_heads=4, layers=1)
        summary = bitpress.quantize(write(model), out, "--dry-run")
        assert runtime(summary, "vLLM")["tensor_parallel"] == sizes


class TestDryRun:
    @pytest.mark.parametrize(
        "flags",
        [[], ["--bits", "3", "--asym"], ["--max-shard-size", "100KB"], ["--include", "lm_head"]],
        ids=["default", "w3-asym", "sharded", "head"],
    )
    def test_sizes_are_exact_and_nothing_is_written(self, bitpress, llama, out, flags):
        (llama / "tokenizer.json").write_text("{}")
        plan = bitpress.quantize(llama, out, "--dry-run", *flags)
        assert not out.exists()
        assert not partial_of(out).exists()

        done = bitpress.quantize(llama, out, *flags)
        assert (plan["dry_run"], done["dry_run"]) == (True, False)
        assert plan["output_bytes"] == done["output_bytes"] == folder_bytes(out)
        assert plan["groups"] == done["groups"]

        sizes = {name: len(tensor.data) for name, tensor in read_tensors(out).items()}
        assert plan["tensor_bytes"] == sum(sizes.values())
        assert sorted(entry["name"] for entry in plan["tensors"]) == sorted(read_tensors(llama))
        for entry in plan["tensors"]:
            names = [entry["name"]]
            if entry["action"] == "compressed":
                names = [entry["name"].removesuffix("weight") + part for part in PACKED_PARTS]
            assert entry["output_bytes"] == sum(sizes[name] for name in names)

    def test_dequantize_has_exact_sizes_too(self, bitpress, quantized, out):
        plan = bitpress.dequantize(quantized, out, "--dry-run")
        assert not out.exists()
        bitpress.dequantize(quantized, out)
        assert plan["output_bytes"] == folder_bytes(out)

    def test_it_refuses_what_the_real_run_would(self, bitpress, llama, out):
        assert "256" in bitpress.refusal(llama, out, "--dry-run", "--group-size", 256, status=None)
