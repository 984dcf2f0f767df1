"""Whatever happens to the work folder or the source, only a whole output of one model appears."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import synthetic
from checkpoints import digests, write_json
from command_line import Bitpress, partial_of
from faulty_runs import faulty, go_on, stopped, tally

WEIGHTS = "model.safetensors"


@dataclass
class Run:
    """A command on one thread, whose calls therefore come in one order."""

    bitpress: Bitpress
    source: Path
    out: Path
    flags: tuple = ()

    def __post_init__(self):
        self.words = ("quantize", self.source, "-o", self.out, "--threads", 1, *self.flags)
        self.work = partial_of(self.out)
        self.calls, self.bytes = tally(self.bitpress, self.out.parent, *self.words)
        self.expected = digests(self.out)
        shutil.rmtree(self.out)

    def kill(self, share):
        faulty(self.bitpress, "kill", BYTES=int(self.bytes * share)).run(*self.words, status=-9)

    def stopped(self, share):
        return stopped(self.bitpress, *self.words, BYTES=int(self.bytes * share))

    def finish(self):
        summary = self.bitpress.json(*self.words)
        assert digests(self.out) == self.expected
        shutil.rmtree(self.out)
        return summary


def write_ids(path, first=0):
    return write_json(path, {"input_ids": [100 + (first + i * i) % 97 for i in range(128)]})


@pytest.fixture
def plain(bitpress, llama, out):
    (llama / "tokenizer.json").write_text('{"a": 1}')
    return Run(bitpress, llama, out)


@pytest.fixture
def calibrated(bitpress, llama, tmp_path, out):
    data = ("--calibration", write_ids(tmp_path / "ids.jsonl"), "--context", 32, "--samples", 4)
    flags = ("--method", "best", "--iters", 1, *data)
    bitpress.quantize(llama, tmp_path / "fills-the-cache", *flags)
    return Run(bitpress, llama, out, flags)


def replace(path):
    size = path.stat().st_size
    path.unlink()
    path.write_bytes(b"x" * size)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 8)


def write_over(path):
    path.write_bytes(b"x" * path.stat().st_size)


@pytest.mark.parametrize("damage", [Path.unlink, replace, cut_short, write_over])
def test_weights_damaged_under_a_run_are_written_again(plain, damage):
    with plain.stopped(0.5) as run:
        damage(plain.work / WEIGHTS)
    assert run.returncode == 0 and f"out.partial/{WEIGHTS}" in run.messages
    assert digests(plain.out) == plain.expected


@pytest.mark.parametrize("name", [WEIGHTS, "config.json", "tokenizer.json"])
def test_a_file_deleted_at_the_last_moment_is_written_again(plain, quantized, name):
    words = (*plain.words, "--overwrite")
    shutil.copytree(quantized, plain.out)
    calls = tally(plain.bitpress, plain.out.parent, *words)[0]
    for at in range(calls - 24, calls):
        with stopped(plain.bitpress, *words, AT=at) as run:
            (plain.work / name).unlink(missing_ok=True)
        assert run.returncode == 0 and digests(plain.out) == plain.expected, run.messages


@pytest.mark.parametrize("damage", [Path.unlink, replace, cut_short])
def test_only_the_damaged_shard_is_written_again(bitpress, llama, out, damage):
    job = Run(bitpress, llama, out, ("--max-shard-size", "50kB"))
    job.kill(0.9)
    undamaged = job.finish()["resumed_bytes"]
    job.kill(0.9)
    damage(sorted(job.work.glob("*.safetensors"))[2])
    assert 0 < job.finish()["resumed_bytes"] < undamaged


def test_a_stray_file_is_neither_published_nor_deleted(plain):
    with plain.stopped(0.5) as run:
        (plain.work / "notes.txt").write_text("mine")
    assert run.returncode == 0 and digests(plain.out) == plain.expected
    assert "out.kept/notes.txt" in run.messages
    assert plain.out.with_name("out.kept").joinpath("notes.txt").read_text() == "mine"


@pytest.mark.parametrize("kind", ["plain", "calibrated"])
def test_a_run_leaves_alone_the_folder_that_took_its_folders_name(request, kind):
    job = request.getfixturevalue(kind)
    other = Run(job.bitpress, job.source, job.out, ("--bits", 8))
    for at in {*range(3, job.calls - 12, job.calls // 8), *range(job.calls - 12, job.calls - 1)}:
        with stopped(job.bitpress, *job.words, AT=at) as first:
            shutil.rmtree(job.work)
            with other.stopped(0.5) as second:
                unfinished = digests(job.work)
                go_on(first)
                assert first.returncode == 1 and "removed or replaced" in first.messages, at
                assert not job.out.exists() and digests(job.work) == unfinished, at
        assert second.returncode == 0 and digests(job.out) == other.expected
        shutil.rmtree(job.out)


@pytest.mark.parametrize("damage", [Path.unlink, cut_short])
@pytest.mark.parametrize("share", [0.4, 0.9])
def test_calibration_makes_a_lost_scratch_file_again(calibrated, damage, share):
    scratch = calibrated.work / ".scratch"
    calibrated.kill(share)
    names = [name for name in digests(scratch) if "/" not in name or "/1.mlp.down" in name]
    assert "progress.json" in names or share < 0.5
    calibrated.finish()
    for name in names:
        calibrated.kill(share)
        if (scratch / name).exists():  # a temporary file's name is each run's own
            damage(scratch / name)
        calibrated.finish()


@pytest.mark.parametrize("name", [".scratch", WEIGHTS])
def test_calibration_goes_on_after_a_loss_under_it(calibrated, name):
    with calibrated.stopped(0.7) as run:
        (calibrated.work / name).rename(calibrated.out.with_name("moved"))
    assert run.returncode == 0 and digests(calibrated.out) == calibrated.expected


def swap_content(path, content, in_place):
    """Keeps the size and the time, as `cp -p` and `rsync -a` do."""
    before = path.stat()
    assert len(content) == before.st_size and content != path.read_bytes()
    written = path if in_place else path.with_name(".new")
    written.write_bytes(content)
    os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
    written.rename(path)


def other_weights(tmp_path):
    other = synthetic.write_checkpoint(tmp_path / "other", synthetic.llama(), seed=1)
    return (other / WEIGHTS).read_bytes()


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("change", ["another model", "one weight", "side file"])
def test_work_on_other_content_of_the_same_size_and_time_is_not_kept(
    plain, tmp_path, change, in_place
):
    plain.kill(0.9)
    if change == "side file":
        swap_content(plain.source / "tokenizer.json", b'{"b": 2}', in_place)
    elif change == "another model":
        swap_content(plain.source / WEIGHTS, other_weights(tmp_path), in_place)
    else:
        content = bytearray((plain.source / WEIGHTS).read_bytes())
        content[20_000] ^= 1
        swap_content(plain.source / WEIGHTS, content, in_place)
    plain.bitpress.quantize(plain.source, tmp_path / "fresh")
    plain.expected = digests(tmp_path / "fresh")
    assert plain.finish()["resumed_bytes"] == 0


def test_work_on_other_calibration_text_is_not_kept(calibrated, tmp_path):
    calibrated.kill(0.9)
    swap_content(tmp_path / "ids.jsonl", write_ids(tmp_path / "other.jsonl", 1).read_bytes(), True)
    assert calibrated.bitpress.json(*calibrated.words)["resumed_bytes"] == 0


@pytest.mark.parametrize("in_place", [True, False])
def test_a_source_swapped_under_a_run_is_an_error(plain, tmp_path, in_place):
    with plain.stopped(0.5) as run:
        swap_content(plain.source / WEIGHTS, other_weights(tmp_path), in_place)
    assert run.returncode == 1 and "changed while it was read" in run.messages
    assert not plain.out.exists()


def test_a_side_file_swapped_before_it_is_copied_is_an_error(plain):
    with stopped(plain.bitpress, *plain.words, AT=4) as run:
        swap_content(plain.source / "tokenizer.json", b'{"b": 2}', True)
    assert "tokenizer.json: changed" in run.messages and not plain.out.exists()


def test_the_cached_text_of_other_weights_is_not_used(bitpress, llama, tmp_path):
    def perplexity(cache):
        cached = bitpress.with_env(XDG_CACHE_HOME=str(tmp_path / cache))
        return cached.json("eval", llama, "--context", 8)["perplexity"]

    perplexity("used")
    swap_content(llama / WEIGHTS, other_weights(tmp_path), True)
    assert perplexity("used") == perplexity("empty")
