"""What a run says that it will take, `--memory` as a limit, and `--time`."""

import json
import re
import subprocess
import time

import measure
import pytest
import synthetic
from checkpoints import digests
from command_line import WRONG_USAGE, partial_of
from torch_loss import random_windows, write_ids

WINDOWS = ("--context", 128, "--samples", 12)
TUNING = "--iters 2 --batch 2"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Large enough that its blocks, and not the program, take most of the memory."""
    model = synthetic.llama(hidden=512, intermediate=2048, layers=2, vocab=4512)
    return synthetic.write_checkpoint(tmp_path_factory.mktemp("wide"), model)


@pytest.fixture
def text(tmp_path):
    return write_ids(tmp_path / "ids.jsonl", random_windows(48, 128, vocabulary=200))


@pytest.mark.parametrize(
    "words",
    [
        "quantize --method fast",
        "quantize --method gptq --include lm_head",
        "quantize --method gptq --avg-bits 4.5",
        "quantize --method fast --avg-bits 4.5",
        f"quantize --method signround {TUNING}",
        f"quantize --method best {TUNING}",
        "quantize --method gptq --format gguf --avg-bits 4.5",
        "sparsify --method sparsegpt",
    ],
)
def test_the_least_memory_is_enough_and_gives_the_same_bytes(bitpress, wide, text, tmp_path, words):
    command, *flags = words.split()
    arguments = (command, wide, *flags, "--calibration", text, *WINDOWS, "--threads", 2)
    tight, ample = tmp_path / "tight", tmp_path / "ample"
    cold = bitpress.with_env(XDG_CACHE_HOME=str(tmp_path / "cache"))
    least = cold.least_memory(*arguments, "-o", tight)
    assert not tight.exists() and not partial_of(tight).exists()

    limited = cold.command(*arguments, "-o", tight, "--memory", f"{least}MiB")
    peak = measure.peak_mib(["env", f"XDG_CACHE_HOME={tmp_path / 'cache'}", *limited])
    assert 0.6 * least < peak <= least
    cold.run(*arguments, "-o", ample)
    name = "model.gguf" if "gguf" in flags else "model.safetensors"
    assert digests(tight)[name] == digests(ample)[name]


def test_eval_in_the_least_memory(bitpress, wide, text, out):
    bitpress.quantize(wide, out)
    arguments = ("eval", out, "--against", wide, "--text", text, "--context", 128)
    arguments += ("--max-tokens", 1536)
    least = bitpress.least_memory(*arguments)
    assert measure.peak_mib(bitpress.command(*arguments, "--memory", f"{least}MiB")) <= least
    tight = bitpress.json(*arguments, "--memory", f"{least}MiB")
    assert tight["kl_mean"] == bitpress.json(*arguments)["kl_mean"]


def test_work_without_data_refuses_too(bitpress, llama, out):
    assert bitpress.least_memory("quantize", llama, "-o", out) == 32
    assert not out.exists() and not partial_of(out).exists()


def test_the_estimate_follows_the_work(bitpress, wide, text, tmp_path, out):
    def plan(*flags):
        return bitpress.quantize(wide, out, "--dry-run", "--calibration", text, *WINDOWS, *flags)

    fast, gptq = plan("--method", "fast"), plan("--method", "gptq")
    assert fast["estimated_peak_bytes"] < gptq["estimated_peak_bytes"]
    long = plan("--method", "signround", "--iters", 100_000)
    assert 0 < 20 * fast["estimated_seconds"] < long["estimated_seconds"]
    assert "estimated_seconds" not in bitpress.quantize(wide, out, "--dry-run")

    command = ("quantize", wide, "-o", out, "--method", "gptq", "--calibration", text, *WINDOWS)
    assert gptq["estimated_peak_bytes"] / 2**20 == pytest.approx(
        measure.peak_mib(bitpress.command(*command)), rel=0.3
    )


def test_the_cost_comes_first(bitpress, tiny_model, out):
    words = ("quantize", tiny_model("llama"), "-o", out, "--method", "fast", "--overwrite")
    assert re.match(r"This will take about .+ and .+B of memory\n", bitpress.run(*words).stderr)
    assert bitpress.run(*words, "--quiet").stderr == ""


def test_the_experts_hessians_come_a_few_at_a_time(bitpress, text, tmp_path, out):
    """Each expert's take 19 MB, and its weights 22 on both sides."""

    def least(experts):
        model = synthetic.qwen3_30b_a3b(1, experts)
        source = synthetic.write_checkpoint(tmp_path / str(experts), model, sparse=True)
        words = ("quantize", source, "-o", out, "--method", "gptq", "--calibration", text)
        return bitpress.least_memory(*words, *WINDOWS) * 2**20

    weights = 3 * 2048 * 768  # of an expert: 2 bytes each in the source, 4 on our side, 1 of code
    assert least(128) - least(64) < 64 * 8 * weights


class TestTime:
    @pytest.fixture
    def flags(self, text):
        return ("--calibration", text, "--context", 128)

    def test_ample_time_takes_the_best_method(self, bitpress, llama, flags, out):
        summary = bitpress.quantize(llama, out, *flags, "--time", "1h 30min", "--dry-run")
        assert summary["chosen_flags"] == "--method best --samples 48 --iters 64"

    def test_the_flags_repeat_the_run(self, bitpress, llama, flags, tmp_path, out):
        summary = bitpress.quantize(llama, out, *flags, "--method", "gptq", "--time", "10M")
        assert summary["method"] == "gptq" and not summary["warnings"]
        bitpress.quantize(llama, tmp_path / "again", *flags, *summary["chosen_flags"].split())
        assert digests(tmp_path / "again") == digests(out)

    def test_a_larger_model_gets_less(self, bitpress, text, flags, tmp_path, out):
        source = synthetic.write_checkpoint(tmp_path / "8b", synthetic.llama_3_1_8b(8), sparse=True)
        done = bitpress.run("quantize", source, "-o", out, *flags, "--time", "0.1s", "--dry-run")
        assert "too short" in done.stderr and "--method search" in done.stdout
        words = (*flags, "--method", "gptq", "--time", "0.1s")
        assert "too short for gptq" in bitpress.refusal(source, out, *words, status=WRONG_USAGE)

    def test_a_resumed_run_keeps_its_choice(self, bitpress, flags, tmp_path, out):
        source = synthetic.write_checkpoint(tmp_path / "deep", synthetic.llama(layers=24))
        arguments = ("quantize", source, "-o", out, *flags, "--method", "gptq", "--time", "1h")
        record = partial_of(out) / ".scratch" / "progress.json"
        with subprocess.Popen(bitpress.command(*arguments), env=bitpress.env) as process:
            while not record.exists():
                assert process.poll() is None
                time.sleep(0.002)
            process.kill()
        saved = json.loads(record.read_text())
        assert saved["timed"]["samples"] == 48
        record.write_text(json.dumps(saved | {"timed": saved["timed"] | {"samples": 8}}))

        def choice(*more):
            return bitpress.json(*arguments, *more, "--dry-run")["chosen_flags"]

        assert choice() == "--method gptq --samples 8"
        assert choice("--samples", 4) == "--method gptq --samples 4"
        assert choice("--bits", 3) == "--method gptq --samples 48"
        record.write_text(json.dumps(saved))
        assert bitpress.json(*arguments)["resumed_bytes"] > 0

    def test_steps_need_a_method(self, bitpress, llama, out):
        words = ("--time", "5m", "--iters", 5)
        assert "--time picks" in bitpress.refusal(llama, out, *words, status=WRONG_USAGE)

    @pytest.mark.parametrize("value", ["10", "m", "-5m", "0s", "5 weeks", "1e3s"])
    def test_what_is_no_time(self, bitpress, llama, out, value):
        assert "10m" in bitpress.refusal(llama, out, f"--time={value}", status=WRONG_USAGE)

    def test_a_method_without_data(self, bitpress, llama, out):
        words = ("--time", "5m", "--method", "rtn")
        assert "--time" in bitpress.refusal(llama, out, *words, status=WRONG_USAGE)
