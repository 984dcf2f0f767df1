"""Damaged or unfit input gets a clear error, and leaves nothing that looks complete."""

import json
import os
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import synthetic
from checkpoints import INDEX, read_json, read_tensors, write_json
from command_line import partial_of

WEIGHT = "model.layers.1.mlp.down_proj.weight"


def safetensors_file(header: dict | bytes, data_bytes: int) -> bytes:
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data_bytes)


def entry(begin, end, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


MALFORMED = {
    "empty file": b"",
    "short length": b"\x08\x00\x00",
    "length past the end": (1000).to_bytes(8, "little") + b"{}",
    "huge length": b"\xff" * 8 + b"{}",
    "git lfs pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "not json": safetensors_file(b"{not json", 0),
    "not an object": safetensors_file(b"[1, 2]", 0),
    "no offsets": safetensors_file({"a": {"dtype": "F32", "shape": [2]}}, 8),
    "unknown dtype": safetensors_file({"a": entry(0, 8, dtype="F33")}, 8),
    "shape of text": safetensors_file({"a": entry(0, 8, shape=["2"])}, 8),
    "negative shape": safetensors_file({"a": entry(0, 8, shape=[-1, -2])}, 8),
    "overflowing shape": safetensors_file({"a": entry(0, 0, shape=[2**32, 2**32])}, 0),
    "wrong size": safetensors_file({"a": entry(0, 12)}, 12),
    "reversed offsets": safetensors_file({"a": entry(8, 0)}, 8),
    "overlap": safetensors_file({"a": entry(0, 8), "b": entry(4, 12)}, 12),
    "gap": safetensors_file({"a": entry(0, 8), "b": entry(12, 20)}, 20),
    "trailing bytes": safetensors_file({"a": entry(0, 8)}, 9),
    "duplicate name": safetensors_file(
        json.dumps({"a": entry(0, 8), "b": entry(0, 8)}).replace('"b"', '"a"').encode(), 8
    ),
}


@pytest.fixture
def shard(sharded_llama):
    return sorted(sharded_llama.glob("*.safetensors"))[1]


@pytest.fixture
def empty_hub():
    """The address of a local hub that has no repositories."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_truncated_shard_is_named(bitpress, sharded_llama, shard, out):
    os.truncate(shard, shard.stat().st_size - 1)
    assert shard.name in bitpress.refusal(sharded_llama, out)


def test_a_missing_shard_is_named(bitpress, sharded_llama, shard, out):
    shard.unlink()
    assert shard.name in bitpress.refusal(sharded_llama, out)


def test_a_missing_shard_is_noticed_without_the_index(bitpress, sharded_llama, shard, out):
    shard.unlink()
    (sharded_llama / INDEX).unlink()
    bitpress.refusal(sharded_llama, out)


def test_a_tensor_that_the_index_promises_must_exist(bitpress, sharded_llama, shard, out):
    index = read_json(sharded_llama / INDEX)
    index["weight_map"]["model.absent.weight"] = shard.name
    write_json(sharded_llama / INDEX, index)
    assert "model.absent.weight" in bitpress.refusal(sharded_llama, out)


@pytest.mark.parametrize("content", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_header_is_an_error_naming_the_file(bitpress, llama, out, content):
    (llama / "model.safetensors").write_bytes(content)
    assert "model.safetensors" in bitpress.refusal(llama, out)
    assert "model.safetensors" in bitpress.error("inspect", llama)


@pytest.mark.parametrize("file", ["config.json", INDEX])
@pytest.mark.parametrize("text", ['{"cut": ', "[]"])
def test_a_malformed_json_file_is_named(bitpress, sharded_llama, out, file, text):
    (sharded_llama / file).write_text(text)
    assert file in bitpress.refusal(sharded_llama, out)


@pytest.mark.parametrize("flags", [[], ["--asym"]], ids=["sym", "asym"])
@pytest.mark.parametrize("method", ["rtn", "search"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30], ids=str)
def test_a_weight_that_no_scale_holds_is_named(bitpress, tmp_path, out, value, method, flags):
    weight = np.full((128, 256), 0.01, np.float32)
    weight[77, 201] = value
    source = tmp_path / "source"
    synthetic.write_checkpoint(source, synthetic.llama(), values={WEIGHT: weight})

    assert WEIGHT in bitpress.error("quantize", source, "-o", out, "--method", method, *flags)
    assert not out.exists()
    assert bitpress.run("verify", partial_of(out), status=None).returncode != 0


def test_a_non_finite_value_in_a_copied_tensor_is_kept(bitpress, tmp_path, out):
    model = synthetic.llama()
    model.tensors["mask"] = synthetic.Tensor("F32", (4,))
    values = {"mask": np.full(4, -np.inf, np.float32)}
    bitpress.quantize(synthetic.write_checkpoint(tmp_path / "source", model, values=values), out)
    assert np.isneginf(read_tensors(out)["mask"].array()).all()


@pytest.mark.parametrize("named", ["folder", "file"])
def test_a_pickle_is_refused_with_the_way_to_convert_it(bitpress, llama, out, named):
    (llama / "model.safetensors").unlink()
    file = llama / "pytorch_model.bin"
    file.write_bytes(pickle.dumps({"weight": [1.0]}))

    message = bitpress.refusal(llama if named == "folder" else file, out)
    assert "pickle" in message.lower()
    assert "safetensors" in message


def test_a_folder_without_weights_is_refused(bitpress, llama, out):
    (llama / "model.safetensors").unlink()
    assert "safetensors" in bitpress.refusal(llama, out)


def test_a_path_that_does_not_exist_is_named(bitpress, tmp_path, out):
    assert "absent" in bitpress.refusal(tmp_path / "absent", out)


def test_an_unknown_hub_id_is_named(bitpress, empty_hub, out):
    local = bitpress.with_env(HF_ENDPOINT=empty_hub, HF_HUB_OFFLINE="0", no_proxy="127.0.0.1")
    assert "nobody/nothing" in local.refusal("nobody/nothing", out)
