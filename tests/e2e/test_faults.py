"""The writers' promises, under faults at any of the calls that change the disk."""

import ctypes
import os
import random
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import synthetic
from checkpoints import INDEX, digests, read_json, write_json
from command_line import Bitpress, partial_of
from faulty_runs import faulty, tally

KILLS = 70  # for each command
FLAGS = {
    "quantize": ("--bits", 4),
    "sparsify": ("--pattern", "2:8"),
    "convert": ("--format", "compressed-tensors"),
}
OTHER_FLAGS = {
    "quantize": ("--bits", 8),
    "sparsify": ("--pattern", "2:4"),
    "convert": ("--format", "gptq"),
}


def stable_digests(folder):
    found = digests(folder)
    if "conversion_report.json" in found:
        found["conversion_report.json"] = read_json(folder / "conversion_report.json") | {
            "elapsed_time": 0
        }
    return found


@dataclass
class Job:
    """A command, and what it does when nothing goes wrong."""

    bitpress: Bitpress
    name: str
    source: Path
    out: Path
    flags: tuple = ()

    def __post_init__(self):
        self.words = (self.name, self.source, "-o", self.out, *self.flags)
        self.source_digests = digests(self.source)
        self.calls, self.bytes = self.tally()
        self.expected = stable_digests(self.out)
        shutil.rmtree(self.out)

    def tally(self, *flags):
        return tally(self.bitpress, self.out.parent, *self.words, *flags)

    def faulty(self, fault="", **settings):
        return faulty(self.bitpress, fault, **settings)

    def kill_midway(self, *flags):
        self.faulty("kill", BYTES=self.bytes // 2).run(*self.words, *flags, status=-signal.SIGKILL)

    def finish(self, *flags):
        summary = self.bitpress.json(*self.words, *flags)
        assert stable_digests(self.out) == self.expected
        assert not partial_of(self.out).exists()
        return summary


def source_for(bitpress, name, plain):
    (plain / "tokenizer.json").write_text("{}")
    if name != "convert":
        return plain
    bitpress.quantize(plain, plain.with_name("packed"), "--max-shard-size", "100kB")
    return plain.with_name("packed")


@pytest.fixture(params=FLAGS)
def job(request, bitpress, sharded_llama, out):
    name = request.param
    source = source_for(bitpress, name, sharded_llama)
    return Job(bitpress, name, source, out, (*FLAGS[name], "--max-shard-size", "150kB"))


def test_random_kills_leave_it_whole_or_absent_and_resume(job):
    draws = random.Random(job.name)
    kills = 0
    while kills < KILLS:
        fault, number = draws.choice([("kill", signal.SIGKILL), ("interrupt", signal.SIGINT)])
        # A resumed run is shorter, so it is often the one to finish.
        for at in draws.sample(range(1, job.calls + 1), draws.choice([1, 1, 2])):
            threads = ("--threads", draws.randint(1, 4))
            status = job.faulty(fault, AT=at).run(*job.words, *threads, status=None).returncode
            assert status in (0, -number)
            kills += status != 0
            if job.out.exists():
                break
        if job.out.exists():
            assert stable_digests(job.out) == job.expected
        else:
            job.finish()
        shutil.rmtree(job.out)
    assert digests(job.source) == job.source_digests


def test_an_old_output_survives_until_the_new_one_is_whole(job):
    job.finish()
    calls = job.tally("--overwrite")[0]
    for at in range(calls - 20, calls + 1):
        (job.out / "mark").write_text("old")
        old = stable_digests(job.out)
        job.faulty("kill", AT=at).run(*job.words, "--overwrite", status=None)
        assert stable_digests(job.out) in (old, job.expected)
        job.finish("--overwrite")


@pytest.mark.parametrize("name", FLAGS)
def test_a_kill_at_four_fifths_of_one_large_tensor_keeps_most(bitpress, tmp_path, out, name):
    # So large that the two pieces which the threads may have in hand are less than a fifth of it.
    tensors = {"model.layers.0.mlp.up_proj.weight": synthetic.Tensor("BF16", (1 << 17, 4096))}
    model = synthetic.Model({"model_type": "llama"}, tensors)
    plain = synthetic.write_checkpoint(tmp_path / "large", model, sparse=True)
    job = Job(
        bitpress, name, source_for(bitpress, name, plain), out, (*FLAGS[name], "--threads", 2)
    )
    job.faulty("kill", BYTES=job.bytes * 4 // 5).run(*job.words, status=-signal.SIGKILL)
    summary = job.finish()
    assert summary["resumed_bytes"] > 0.6 * summary["source_bytes"]
    shutil.rmtree(tmp_path)


def test_a_full_disk_is_named_and_loses_nothing(job):
    for at in range(3, job.calls - 3, job.calls // 8):
        assert "free some space" in job.faulty("full", AT=at).error(*job.words)
        assert not job.out.exists()
        job.finish()
        shutil.rmtree(job.out)
    job.faulty("full", BYTES=job.bytes // 2).error(*job.words)
    assert job.finish()["resumed_bytes"] > 0


def obey_permissions():
    """Takes from root its right to write anywhere."""
    drop_capability, write_anywhere = 24, 1
    ctypes.CDLL(None).prctl(drop_capability, write_anywhere, 0, 0, 0)


def test_a_read_only_target_is_refused(job, tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    words = (job.name, job.source, "-o", tmp_path / "locked/out", *job.flags)
    message = job.bitpress.error(*words, preexec_fn=obey_permissions)
    assert "locked" in message and "another" in message
    assert not list((tmp_path / "locked").iterdir())


def test_work_under_other_flags_is_not_kept(job):
    other = (job.name, job.source, "-o", job.out, *OTHER_FLAGS[job.name], *job.flags[2:])
    job.faulty("kill", BYTES=job.bytes // 2).run(*other, status=-signal.SIGKILL)
    assert job.finish()["resumed_bytes"] == 0


def test_work_on_a_changed_source_is_not_kept(job):
    job.kill_midway()
    next(job.source.glob("*.safetensors")).touch()
    assert job.finish()["resumed_bytes"] == 0


def paused(job, **when):
    stopping = job.faulty("stop", **(when or {"BYTES": job.bytes // 2}))
    run = subprocess.Popen(
        stopping.command(*job.words), env=stopping.env, stderr=subprocess.PIPE, text=True
    )
    assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
    return run


def test_a_source_that_changes_under_the_run_is_an_error(job):
    run = paused(job)
    next(job.source.glob("*.safetensors")).touch()
    run.send_signal(signal.SIGCONT)
    assert "changed while it was read" in run.communicate()[1] and not job.out.exists()
    assert job.finish()["resumed_bytes"] == 0


def test_a_second_run_on_one_output_is_refused(job):
    first = paused(job)
    try:
        assert "another run" in job.bitpress.error(*job.words, "--overwrite")
    finally:
        first.send_signal(signal.SIGCONT)
        first.communicate()
    assert first.returncode == 0 and stable_digests(job.out) == job.expected


@pytest.mark.parametrize("name", ["../{}", "inner/../../{}", "{parent}/{}"])
def test_an_index_cannot_name_a_file_outside_the_folder(job, name):
    index = read_json(job.source / INDEX)
    tensor, shard = next(iter(index["weight_map"].items()))
    shutil.copy(job.source / shard, job.source.parent)
    index["weight_map"][tensor] = name.format(shard, parent=job.source.parent)
    write_json(job.source / INDEX, index)
    assert "outside the model's folder" in job.bitpress.error(*job.words)
    assert not partial_of(job.out).exists()


def test_a_dry_run_changes_nothing_and_is_exact(job):
    assert job.tally("--dry-run") == (0, 0)
    planned = job.bitpress.json(*job.words, "--dry-run")["output_bytes"]
    job.finish()
    assert planned == sum(path.stat().st_size for path in job.out.iterdir())


def test_a_late_kill_keeps_all_the_work(job):
    whole = job.finish()["source_bytes"]
    for at in range(job.calls - 6, job.calls - 2):
        shutil.rmtree(job.out)
        job.faulty("kill", AT=at).run(*job.words, status=-signal.SIGKILL)
        assert job.finish()["resumed_bytes"] > 0.95 * whole
    assert not list(job.out.parent.glob("out.*"))


def test_an_output_that_appears_meanwhile_costs_no_work(job):
    run = paused(job)
    job.out.mkdir()
    (job.out / "notes.txt").write_text("mine")
    run.send_signal(signal.SIGCONT)
    assert "--overwrite" in run.communicate()[1] and (job.out / "notes.txt").exists()
    assert job.finish("--overwrite")["resumed_bytes"] > 0


def test_the_output_may_be_spelt_otherwise_on_resuming(job):
    job.kill_midway()
    assert (
        job.bitpress.json(job.name, job.source, "-o", f"{job.out}/", *job.flags)["resumed_bytes"]
        > 0
    )


def test_a_side_file_that_grows_is_not_cut_short(job):
    run = paused(job, AT=2)
    (job.source / "tokenizer.json").write_text('{"longer": true}')
    run.send_signal(signal.SIGCONT)
    assert "tokenizer.json: changed" in run.communicate()[1] and not job.out.exists()


def test_a_users_own_partial_folder_is_left_alone(job):
    shutil.copytree(job.source, partial_of(job.out))
    assert "did not put there" in job.bitpress.error(*job.words, "--overwrite")
    assert digests(partial_of(job.out)) == job.source_digests
