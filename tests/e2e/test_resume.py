"""The same command after a kill keeps the finished work and gives the same bytes."""

import shutil
import signal
import subprocess
import time

import pytest
import synthetic
from checkpoints import digests
from command_line import TIMEOUT_SECONDS, partial_of

# Large enough that a kill lands well before the end: 250 MB.
MODEL = synthetic.llama(hidden=1024, intermediate=4096, layers=8, vocab=2048)
FLAGS = ["--max-shard-size", "30MB"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "tokenizer.json").write_text("{}")
    yield synthetic.write_checkpoint(folder, MODEL, shard_bytes=100_000_000)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def uninterrupted(bitpress, source, tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted") / "out"
    assert bitpress.quantize(source, out, *FLAGS)["resumed_bytes"] == 0
    yield digests(out)
    shutil.rmtree(out)


def finished_pieces(out):
    try:
        return (partial_of(out) / ".journal").read_bytes().count(b"\n") - 1
    except FileNotFoundError:
        return -1


def kill_after(pieces, bitpress, source, out, *flags, how=signal.SIGKILL):
    command = bitpress.command("quantize", source, "-o", out, "--threads", 1, "--quiet", *flags)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with subprocess.Popen(command, env=bitpress.env) as process:
        while finished_pieces(out) < pieces and time.monotonic() < deadline:
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.001)
        process.send_signal(how)
    assert process.returncode != 0, "the run ended before it could be killed"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_a_killed_run_resumes_on_other_threads(bitpress, source, uninterrupted, out, how):
    kill_after(1, bitpress, source, out, *FLAGS, how=how)
    assert not out.exists()
    bitpress.error("verify", partial_of(out))

    summary = bitpress.quantize(source, out, *FLAGS, "--threads", 3)
    assert 0 < summary["resumed_bytes"] < MODEL.nbytes
    assert digests(out) == uninterrupted
    assert not partial_of(out).exists()


def test_a_run_survives_two_kills_and_a_torn_journal(bitpress, source, uninterrupted, out):
    kill_after(1, bitpress, source, out, *FLAGS)
    with (partial_of(out) / ".journal").open("a") as journal:
        journal.write("1")
    kill_after(finished_pieces(out) + 1, bitpress, source, out, *FLAGS)

    assert bitpress.quantize(source, out, *FLAGS)["resumed_bytes"] > 0
    assert digests(out) == uninterrupted


def test_work_of_another_method_is_not_kept(bitpress, source, uninterrupted, out):
    kill_after(1, bitpress, source, out, *FLAGS, "--method", "rtn")
    assert bitpress.quantize(source, out, *FLAGS)["resumed_bytes"] == 0
    assert digests(out) == uninterrupted


def test_work_on_a_source_that_has_changed_is_not_kept(
    bitpress, source, uninterrupted, tmp_path, out
):
    changing = shutil.copytree(source, tmp_path / "changing")
    synthetic.write_checkpoint(changing, MODEL, shard_bytes=100_000_000, sparse=True)
    kill_after(1, bitpress, changing, out, *FLAGS)
    shutil.copytree(source, changing, dirs_exist_ok=True, copy_function=shutil.copyfile)

    assert bitpress.quantize(changing, out, *FLAGS)["resumed_bytes"] == 0
    assert digests(out) == uninterrupted
    shutil.rmtree(changing)


def test_work_is_done_again_if_its_files_are_gone(bitpress, source, uninterrupted, out):
    kill_after(1, bitpress, source, out, *FLAGS)
    for file in partial_of(out).glob("*.safetensors*"):
        file.unlink()
    bitpress.quantize(source, out, *FLAGS)
    assert digests(out) == uninterrupted


def test_the_old_output_survives_a_killed_overwrite(bitpress, source, uninterrupted, quantized):
    before = digests(quantized)
    kill_after(1, bitpress, source, quantized, *FLAGS, "--overwrite")
    assert digests(quantized) == before

    assert bitpress.quantize(source, quantized, *FLAGS, "--overwrite")["resumed_bytes"] > 0
    assert digests(quantized) == uninterrupted
