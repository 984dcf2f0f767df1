"""What reaches the terminal: names cannot steer it, and only a lost result fails a run."""

import json
import os
import signal
import subprocess
import unicodedata

import pytest
import synthetic
from checkpoints import digests, read_json, write_json
from command_line import FAILED, TIMEOUT_SECONDS

# name -> how it is shown
NAMES = {
    "\x1b[2J\nForged line": r"\x1b[2J\nForged line",
    "é\r\x07\x7f\x9b2J\u202e\u2066\u2028名": r"é\r\x07\x7f\u009b2J\u202e\u2066\u2028名",
}
WARNS = ("--bits", 3)  # which vLLM may not load

each_name = pytest.mark.parametrize("name", NAMES, ids=["escape and newline", "C1 and bidi"])


def run(bitpress, *arguments, **options):
    """In bytes, as text mode would turn a carriage return into a newline."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = bitpress.command(*arguments)
    return subprocess.run(command, env=bitpress.env, timeout=TIMEOUT_SECONDS, **options)


def harmless(bitpress, *arguments, status=0):
    """All that the command prints, which must be UTF-8 without a control character."""
    done = run(bitpress, *arguments)
    assert done.returncode == status, done.stderr
    text = (done.stdout + done.stderr).decode()
    for character in text.replace("\n", ""):
        assert unicodedata.category(character) not in ("Cc", "Cf", "Zl"), text
    assert "\nForged" not in text
    return text


def llama_with(folder, name):
    model = synthetic.llama()
    extra = {f"model.layers.0.{name}.weight": synthetic.Tensor("BF16", (128, 128))}
    return synthetic.write_checkpoint(folder, synthetic.Model(model.config, model.tensors | extra))


@each_name
def test_a_tensors_name_is_escaped(bitpress, tmp_path, out, name):
    source = llama_with(tmp_path / "source", name)
    command = ("quantize", source, "-o", out, "--dry-run")
    assert NAMES[name] in harmless(bitpress, *command)

    harmless(bitpress, *command, "--json")
    planned = [tensor["name"] for tensor in bitpress.json(*command)["tensors"]]
    assert f"model.layers.0.{name}.weight" in planned


@each_name
def test_a_files_name_is_escaped_by_every_command(bitpress, llama, tmp_path, name):
    out, ids = tmp_path / f"out{name}", tmp_path / f"{name}.jsonl"
    (llama / f"{name}.onnx").write_bytes(b"left out")
    ids.write_text(json.dumps({"input_ids": list(range(16))}))
    assert harmless(bitpress, "quantize", llama, "-o", out).count(NAMES[name]) >= 2
    assert NAMES[name] in harmless(bitpress, "inspect", out)
    assert NAMES[name] in harmless(bitpress, "verify", out, "--against", llama)
    assert NAMES[name] in harmless(bitpress, "eval", out, "--text", ids, "--context", 16)


@each_name
def test_errors_and_warnings_are_escaped(bitpress, llama, tmp_path, out, name):
    assert NAMES[name] in harmless(bitpress, "inspect", tmp_path / name, status=1)
    assert NAMES[name] in harmless(bitpress, "inspect", llama, f"--{name}", status=2)
    source = llama.rename(tmp_path / name)
    warning = harmless(bitpress, "quantize", source, "-o", out, "--stream", "--quiet")
    assert "warning" in warning and NAMES[name] in warning


def test_bytes_that_are_not_utf8_are_escaped(bitpress, llama, tmp_path):
    out = tmp_path / os.fsdecode(b"a\x9b\xc0\x9b\xe2\x80")
    assert r"a\x9b\xc0\x9b\xe2\x80" in harmless(bitpress, "quantize", llama, "-o", out)
    harmless(bitpress, "quantize", llama, "-o", out, "--overwrite", "--json")


def test_a_nul_in_a_name_does_not_cut_the_message_short(bitpress, sharded_llama):
    path = sharded_llama / "model.safetensors.index.json"
    index = read_json(path)
    index["weight_map"]["a\0b"] = min(index["weight_map"].values())
    write_json(path, index)
    assert r"a\x00b is missing" in harmless(bitpress, "inspect", sharded_llama, status=1)


def test_generated_text_keeps_only_its_newlines_and_tabs(bitpress, tiny_model):
    command = ("generate", tiny_model("llama"), "--prompt", "a\n\tb\x1b[2J", "--temperature", 5)
    command += ("--max-tokens", 200)

    def controls(text):
        return {character for character in text if unicodedata.category(character) == "Cc"}

    assert controls(bitpress.json(*command)["text"]) - {"\n", "\t"}  # the model writes some too
    text = run(bitpress, *command).stdout.decode()
    assert text.startswith("a\n\tb\\x1b[2J")
    assert controls(text) == {"\n", "\t"}


@pytest.fixture(params=["full", "closed", "unread pipe"])
def break_stream(request):
    """Gives a preexec_fn that makes a standard stream unwritable."""

    def apply(stream):
        if request.param == "full":
            os.dup2(os.open("/dev/full", os.O_WRONLY), stream)
        elif request.param == "closed":
            os.close(stream)
        else:
            reader, writer = os.pipe()
            os.close(reader)
            os.dup2(writer, stream)

    return lambda stream: lambda: apply(stream)


def test_an_unwritable_standard_error_changes_nothing(bitpress, llama, tmp_path, out, break_stream):
    assert "warning" in bitpress.run("quantize", llama, "-o", tmp_path / "heard", *WARNS).stderr
    done = run(bitpress, "quantize", llama, "-o", out, *WARNS, preexec_fn=break_stream(2))
    assert done.returncode == 0 and done.stdout.startswith(b"Wrote")
    assert digests(out) == digests(tmp_path / "heard")


def test_an_unwritable_standard_error_keeps_the_exit_status(bitpress, break_stream):
    assert run(bitpress, "inspect", preexec_fn=break_stream(2)).returncode == 2
    assert run(bitpress, preexec_fn=break_stream(2)).returncode == 2


@pytest.mark.parametrize("flag", ["--json", "--dry-run", "--help"])
def test_a_result_that_cannot_be_written_is_a_failure(bitpress, llama, out, break_stream, flag):
    done = run(bitpress, "quantize", llama, "-o", out, flag, preexec_fn=break_stream(1))
    if done.returncode != -signal.SIGPIPE:  # as any filter ends under `| head`
        assert done.returncode == FAILED and b"cannot write to standard output" in done.stderr
