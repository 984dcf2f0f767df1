"""Calibration within bounded memory, and over a kill."""

import shutil
import subprocess
import time

import measure
import pytest
import synthetic
from command_line import partial_of
from torch_loss import random_windows, write_ids


@pytest.fixture
def data(tmp_path):
    text = write_ids(tmp_path / "ids.jsonl", random_windows(16, 64, vocabulary=100))
    return ("--calibration", text, "--context", 64, "--samples", 16)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "words",
    [
        "quantize --method best --iters 8 --format compressed-tensors --kv-cache fp8",
        "quantize --method signround --iters 8",
        "sparsify --method sparsegpt",
    ],
)
def test_a_killed_run_resumes_to_the_same_bytes(bitpress, data, tmp_path, out, words):
    source = synthetic.write_checkpoint(tmp_path / "deep", synthetic.llama(layers=12))
    command, *flags = words.split()
    bitpress.run(command, source, "-o", tmp_path / "whole", *flags, *data)

    arguments = (command, source, "-o", out, *flags, *data)
    with subprocess.Popen(bitpress.command(*arguments), env=bitpress.env) as process:
        while not (partial_of(out) / ".scratch" / "progress.json").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert not out.exists()
    # A slip in the flags does not cost the work.
    assert "out.partial.1" in bitpress.run(command, source, "-o", out).stderr
    shutil.rmtree(out)
    out.with_name("out.partial.1").rename(partial_of(out))
    # With so little memory, the hidden states stay on the disk.
    summary = bitpress.json(*arguments, "--threads", 3, "--memory", "1MB")
    assert summary["resumed_bytes"] > 0
    assert weights(out) == weights(tmp_path / "whole")
    assert not list(out.glob(".*"))


def test_memory_does_not_grow_with_depth_or_vocabulary(bitpress, data, tmp_path, out):
    def peak(**sizes):
        source = synthetic.write_checkpoint(tmp_path / str(sizes), synthetic.llama(**sizes))
        command = ("quantize", source, "-o", out, "--overwrite", "--method", "best", "--iters", 2)
        return measure.peak_mib(bitpress.command(*command, *data, "--threads", 1))

    # Both vocabularies fill a slice of the head, whose logits are a fixed cost.
    assert peak(layers=64, vocab=200_000) < peak(layers=4, vocab=8_000) + 12
