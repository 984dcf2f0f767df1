"""Data-free work needs a fixed amount of memory, whatever the model."""

import shutil
import sys

import measure
import synthetic

LIMIT_MIB = 256


def test_the_measure_sees_the_command_and_not_this_interpreter():
    ballast = b"x" * (200 << 20)
    assert measure.peak_mib(["true"]) < 20
    assert 100 < measure.peak_mib([sys.executable, "-c", "b'x' * (100 << 20)"]) < 150
    del ballast


def test_memory_does_not_grow_with_depth_or_with_the_embedding(bitpress, tmp_path, out):
    peaks = []
    for layers, vocab in [(4, 16_000), (32, 160_000)]:  # The larger embedding is 312 MiB.
        model = synthetic.llama(
            hidden=1024, intermediate=2048, layers=layers, vocab=vocab, tied=True
        )
        source = synthetic.write_checkpoint(tmp_path / "source", model, sparse=True)
        peaks.append(
            measure.peak_mib(bitpress.command("quantize", source, "-o", out, "--threads", 2))
        )
        shutil.rmtree(out)
    small, large = peaks
    assert large <= min(small + 32, LIMIT_MIB)
