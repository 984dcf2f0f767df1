"""Calibration within bounded memory, and over a kill."""

import shutil
import subprocess
import time

import measure
import pytest
import synthetic
from command_line import partial_of
from safetensors.torch import load, save_file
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
    least = bitpress.least_memory(*arguments, "--threads", 3)
    summary = bitpress.json(*arguments, "--threads", 3, "--memory", f"{least}MiB")
    assert summary["resumed_bytes"] > 0
    assert weights(out) == weights(tmp_path / "whole")
    assert not list(out.glob(".*"))


def test_distilling_lowers_the_loss_and_resumes_to_the_same_bytes(bitpress, tmp_path, out):
    source = synthetic.write_checkpoint(tmp_path / "deep", synthetic.llama(layers=6))
    text = write_ids(tmp_path / "ids.jsonl", random_windows(96, 32, vocabulary=8))
    flags = ("--method", "best", "--bits", 2, "--iters", 1, "--calibration", text, "--context", 32)
    bitpress.quantize(source, tmp_path / "whole", *flags, "--samples", 96)

    def steps_saved():
        state = partial_of(out) / ".scratch" / "distil-state.bin"
        return int.from_bytes(state.read_bytes()[-8:], "little") if state.exists() else 0

    arguments = ("quantize", source, "-o", out, *flags, "--samples", 96)
    with subprocess.Popen(bitpress.command(*arguments), env=bitpress.env) as process:
        while steps_saved() == 0:
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert steps_saved() < 90
    unfinished = weights(partial_of(out))
    bitpress.run(*arguments, "--threads", 3)
    assert weights(out) == weights(tmp_path / "whole")

    # The unfinished file has the blocks as they were before, and zeros for what comes last.
    length = 8 + int.from_bytes(weights(out)[:8], "little")
    before = load(weights(out)[:length] + unfinished[length:])
    scales = {name: tensor for name, tensor in before.items() if name.endswith(".scales")}
    save_file(load(weights(out)) | scales, tmp_path / "whole/model.safetensors")
    # Most of these tokens are not in the calibration text.
    unseen = write_ids(tmp_path / "unseen.jsonl", random_windows(32, 32, vocabulary=256, seed=1))
    distilled, plain = (
        bitpress.json("eval", folder, "--against", source, "--text", unseen, "--context", 32)
        for folder in (out, tmp_path / "whole")
    )
    assert distilled["kl_mean"] < plain["kl_mean"] < 2 * distilled["kl_mean"]


def test_memory_does_not_grow_with_depth_or_vocabulary(bitpress, data, tmp_path, out):
    """Distilling keeps blocks in whatever is to spare, so this goes by what is needed."""

    def arguments(**sizes):
        source = synthetic.write_checkpoint(tmp_path / str(sizes), synthetic.llama(**sizes))
        command = ("quantize", source, "-o", out, "--method", "best", "--iters", 2)
        return (*command, *data, "--threads", 1)

    # Both vocabularies fill a slice of the head, whose logits are a fixed cost.
    limit = bitpress.least_memory(*arguments(layers=4, vocab=8_000)) + 12
    large = bitpress.command(*arguments(layers=64, vocab=200_000), "--memory", f"{limit}MiB")
    assert measure.peak_mib(large) <= limit < 64
