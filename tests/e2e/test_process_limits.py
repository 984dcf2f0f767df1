"""Work goes on within a process's limits on threads and open files."""

import resource
import subprocess

import pytest
import synthetic
from checkpoints import differing, digests, read_tensors


def limited(**limits):
    def apply():
        for name, value in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    return apply


@pytest.mark.parametrize(
    "limits",
    [
        {"AS": 2_000_000 << 10, "STACK": 8 << 20},
        {"AS": 2 << 30, "STACK": 2 << 30},  # no room for even one thread's stack
    ],
    ids=["some threads", "no thread"],
)
def test_a_run_goes_on_with_the_threads_that_start(bitpress, llama, quantized, out, limits):
    for words in (("quantize", llama, "-o", out), ("verify", out), ("eval", out, "--context", 8)):
        done = subprocess.run(
            bitpress.command(*words, "--threads", 256, "--memory", "64GB"),
            env=bitpress.env,
            preexec_fn=limited(**limits),
            capture_output=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
    assert digests(out) == digests(quantized)


@pytest.mark.parametrize(("layers", "open_files"), [(178, 1024), (12, 32)])
def test_there_may_be_more_shards_than_open_files(bitpress, tmp_path, out, layers, open_files):
    model = synthetic.llama(hidden=32, intermediate=32, layers=layers, kv_heads=4, vocab=32)
    whole = synthetic.write_checkpoint(tmp_path / "whole", model)
    source = synthetic.write_checkpoint(tmp_path / "source", model, shard_bytes=1)
    limit = {"preexec_fn": limited(NOFILE=open_files)}
    bitpress.run("quantize", source, "-o", out, "--max-shard-size", 1, "--threads", 4, **limit)
    bitpress.run("verify", out, "--against", source, "--threads", 4, **limit)

    assert len(list(out.glob("*.safetensors"))) == len(model.tensors) > 1.5 * open_files
    bitpress.quantize(whole, tmp_path / "expected")
    assert differing(read_tensors(out), read_tensors(tmp_path / "expected")) == []
