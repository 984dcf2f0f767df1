"""The Python package, as `make wheel` installs it."""

import dataclasses
import json
import os
import pickle
import pty
import select
import shutil
import signal
import subprocess
import sys
import termios
import threading
from pathlib import Path

import bitpress as package
import pytest
import torch
from bitpress.torch import load
from checkpoints import digests, write_json
from command_line import Bitpress, partial_of
from real_models import SMOLLM2, download
from torch_checkpoints import load_model
from torch_loss import random_windows, write_ids


def as_json(result):
    """Without what is absent, and without the time."""
    fields = dataclasses.asdict(result) if dataclasses.is_dataclass(result) else result
    return {k: v for k, v in fields.items() if v not in (None, []) and k not in ("seconds", "ok")}


@pytest.mark.filterwarnings("ignore::bitpress.BitpressWarning")
def test_calls_give_what_the_program_does(bitpress, llama, out, tmp_path):
    text = write_ids(tmp_path / "text.jsonl", random_windows(2, 16, vocabulary=256))
    summary = package.quantize(llama, out, avg_bits=10.5, ignore=["layers.0", "o_proj"], asym=False)
    written = digests(out)
    flags = ("--avg-bits", 10.5, "--ignore", "layers.0", "--ignore", "o_proj", "--overwrite")
    assert as_json(summary) == as_json(bitpress.quantize(llama, out, *flags))
    assert written == digests(out) and summary.budget.mix[0].scheme.startswith("W")
    assert as_json(package.inspect(out)) == as_json(bitpress.json("inspect", out))
    against = ("--against", llama)
    assert as_json(package.verify(out, against=llama)) == as_json(
        bitpress.json("verify", out, *against)
    )
    judged = bitpress.json("eval", out, *against, "--text", text, "--context", 16)
    assert as_json(package.evaluate(out, against=llama, text=text, context=16)) == as_json(judged)
    assert package.convert(out, tmp_path / "a", format="gptq").format == "gptq"
    assert package.dequantize(out, tmp_path / "b", dtype="f32").bits_per_weight == 32
    assert package.sparsify(llama, tmp_path / "c", skip_slide=True, dry_run=True).tensors


def test_stages_can_be_turned_off(llama, out, tmp_path):
    text = write_ids(tmp_path / "text.jsonl", random_windows(2, 16, vocabulary=256))
    data = {"calibration": text, "samples": 2, "context": 16, "dry_run": True}
    for without in ("annealing,own-text", ["annealing", "own-text"]):
        stages = package.quantize(llama, out, method="best", without=without, **data).stages
        off = [stage.name for stage in stages if stage.outcome == "off"]
        assert off == ["own-text", "annealing"]


def test_the_calls_for_gguf(llama, tmp_path):
    text = write_ids(tmp_path / "text.jsonl", random_windows(2, 16, vocabulary=256))
    imatrix, files = tmp_path / "imatrix.gguf", [tmp_path / "a.gguf", tmp_path / "b.gguf"]
    assert package.imatrix(llama, imatrix, calibration=text, context=16).format == "imatrix"
    with pytest.warns(package.BitpressWarning, match="tokenizer"):
        assert package.quantize(llama, files[0], imatrix=imatrix).method == "fast"
        package.quantize(llama, files[1], scheme="Q8_0")
    judge = {"against": llama, "text": text, "context": 16}
    coarse, fine = package.evaluate_each(files, **judge)
    assert coarse.kl_mean > fine.kl_mean == package.evaluate_each(files[1:], **judge)[0].kl_mean


def test_errors_are_exceptions_and_warnings_are_warnings(llama, quantized, out):
    with pytest.raises(package.UsageError, match="2 to 8"):
        package.quantize(llama, out, bits=9)
    for keyword, value in (("sym", False), ("bits", True), ("asym", "no"), ("recipe", object())):
        with pytest.raises(package.UsageError, match=f"`{keyword}`"):
            package.quantize(llama, out, **{keyword: value})
    with pytest.raises(package.Error, match="does not divide") as caught:
        package.quantize(llama, out, group_size=96)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.file.endswith("model.safetensors") and error.tensor.endswith(".weight")
    with pytest.warns(package.BitpressWarning, match="already compressed") as seen:
        package.quantize(quantized, out)
    assert seen[0].filename == __file__


def endless(tmp_path):
    text = write_ids(tmp_path / "text.jsonl", random_windows(2, 16, vocabulary=256))
    return {
        "method": "signround",
        "iters": 10**7,
        "calibration": str(text),
        "context": 16,
        "samples": 2,
    }


def test_other_threads_run_and_a_callback_can_stop_the_work(llama, out, tmp_path):
    ticks = []

    def tick(progress):
        assert threading.current_thread() is threading.main_thread()
        ticks.append(progress.stage)
        if len(ticks) == 3:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        package.quantize(llama, out, on_progress=tick, **endless(tmp_path))
    assert ticks == ["calibrating"] * 3 and not out.exists() and partial_of(out).exists()


def test_a_terminal_gets_a_bar_and_ctrl_c_stops_the_work(llama, out, tmp_path):
    code = f"import bitpress; bitpress.quantize('{llama}', '{out}', **{endless(tmp_path)})"
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    # A shell starts its background jobs with Ctrl-C ignored, and a child would inherit that.
    command = ["env", "--default-signal=INT", sys.executable, "-c", code]
    with subprocess.Popen(command, stderr=terminal) as child:
        try:
            shown = b""
            while b"calibrating" not in shown:
                assert select.select([screen], [], [], 60)[0] and b"Error" not in shown, shown
                shown += os.read(screen, 1000)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == -signal.SIGINT
        finally:
            child.kill()
    assert b"KeyboardInterrupt" in os.read(screen, 10000) and not out.exists()


@pytest.mark.parametrize(
    "words",
    ["quantize --format groupwise-int", "quantize --format fp8-perrow", "sparsify --scheme W8A8"],
)
@pytest.mark.parametrize("name", ["llama", "gpt2"])
@torch.no_grad()
def test_torch_loads_what_no_runtime_reads(bitpress, tiny_model, out, tmp_path, words, name):
    words = words.split()[: 1 if (name, words[0]) == ("gpt2", "s") else None]
    bitpress.run(*words, tiny_model(name), "-o", out)
    windows = random_windows(2, 32)
    text = write_ids(tmp_path / "text.jsonl", windows)
    expected = bitpress.json("eval", out, "--text", text, "--context", 32)["perplexity"]
    model = load(out, dtype=torch.float32)
    assert type(model) is type(load_model(tiny_model(name)))
    assert model(windows, labels=windows).loss.exp().item() == pytest.approx(expected, rel=0.02)


CHATS = [
    [{"role": "user", "content": "Größe?\n"}, {"role": "assistant", "content": "About 3 < 4."}],
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}],
]
TEMPLATE = """{{ bos_token }}
{% for m in messages %}
  {% if m.role == 'system' %}{% continue %}{% endif %}
  {% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
  {% generation %}{{ m | tojson }}{% endgeneration %}{{ eos_token }}
{% endfor %}"""


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    """One block of random weights, with SmolLM2's tokenizer."""
    import synthetic

    model = synthetic.llama(layers=1, vocab=49152)
    folder = synthetic.write_checkpoint(tmp_path_factory.mktemp("chat") / "model", model)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(download(SMOLLM2, name) / name, folder / name)
    return folder


@pytest.fixture
def chats(tmp_path):
    path = tmp_path / "chats.jsonl"
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in CHATS))
    return path


@pytest.mark.parametrize("template", [None, TEMPLATE], ids=["published", "own file"])
def test_conversations_are_rendered_as_transformers_does(
    bitpress, chat_model, chats, tmp_path, out, template
):
    from transformers import AutoTokenizer

    model = shutil.copytree(chat_model, tmp_path / "model")
    if template:
        (model / "chat_template.jinja").write_text(template)
    tokenizer = AutoTokenizer.from_pretrained(model)
    text = "".join(tokenizer.apply_chat_template(chat, tokenize=False) for chat in CHATS)
    ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    write_json(tmp_path / "ids.json", {"input_ids": ids})
    expected = package.evaluate(model, text=tmp_path / "ids.json", context=len(ids))
    command = Bitpress(Path(sys.executable).with_name("bitpress"), bitpress.env)
    got = command.json("eval", model, "--text", chats, "--context", len(ids))
    assert got["perplexity"] == expected.perplexity
    summary = package.quantize(model, out, method="gptq", calibration=chats, context=16, samples=2)
    assert "chats.jsonl" in summary.calibration
    assert "Python package" in bitpress.error("eval", model, "--text", chats)


@pytest.mark.parametrize(
    ("template", "messages", "cause"),
    [
        (TEMPLATE, [{"role": "tool", "content": ""}], "no tools"),
        (TEMPLATE, [{"from": "human", "value": ""}], "`role`"),
        ("{{ messages.__class__.__mro__ }}", CHATS[0], "unsafe"),
        ("{% if", CHATS[0], "cannot be read"),
    ],
)
def test_a_conversation_that_fails_is_named(chat_model, tmp_path, template, messages, cause):
    model = shutil.copytree(chat_model, tmp_path / "model")
    (model / "chat_template.jinja").write_text(template)
    (tmp_path / "chats.jsonl").write_text('{"text": "a"}\n' + json.dumps({"messages": messages}))
    with pytest.raises(package.Error, match=f"chats.jsonl: line 2: .*{cause}"):
        package.evaluate(model, text=tmp_path / "chats.jsonl")
