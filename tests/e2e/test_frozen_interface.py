"""Scripts and C++ programs that were written for 0.2.0 still work."""

import functools
import re
import subprocess

import pytest
from checkpoints import digests, folder_bytes, read_json
from command_line import WRONG_USAGE
from frozen_calls import (
    CALLS,
    INTERFACE,
    RUN,
    SPELLINGS,
    WRITERS,
    assert_as_released,
    keys_of,
    lines_of,
    prepare,
    run,
    words_of,
)
from frozen_files import FROZEN
from mock_hub import REPO, MockHub

FLAGS = read_json(INTERFACE / "flags.json")
KEYS = read_json(INTERFACE / "keys.json")


@pytest.fixture(scope="module")
def outcome(bitpress, frozen):
    return functools.cache(lambda line: run(bitpress, frozen, line))


@pytest.mark.parametrize("line", CALLS + SPELLINGS)
def test_a_command_line_does_what_it_did(outcome, line):
    assert_as_released(line, outcome(line)[1])


@pytest.mark.parametrize("command", KEYS)
def test_every_flag_is_tried(command):
    tried = {word for line in lines_of(command) for word in words_of(line)}
    tried_below = {"-h", "--help", "-q", "--quiet", "--json", "--stream", "--ray"}
    assert set(FLAGS[command]) - tried_below <= tried


@pytest.mark.parametrize("command", KEYS)
def test_every_json_key_is_there_with_its_type(outcome, command):
    keys = {key for line in lines_of(command) for key in keys_of(outcome(line)[0])}
    assert set(KEYS[command]) <= keys


def test_budgets_are_met(bitpress, frozen, out):
    assert 5 < bitpress.quantize(frozen / "small", out, "--avg-bits", 6)["bits_per_weight"] <= 6
    bitpress.quantize(frozen / "small", out, "--size", "16kB", "--overwrite")
    assert 14_000 < folder_bytes(out) <= 16_000


def test_devices(bitpress, binary):
    emulated = type(bitpress)(binary.with_name("emulated_bitpress"), bitpress.env)
    found = emulated.json("devices", *RUN.split(), "-q", "--quiet")
    assert found["threads"] == 1
    assert found.keys() >= {"instructions", "built_with_cuda", "problem", "gpus", "libraries"}
    assert found["gpus"][0].keys() >= {"device", "name", "capability", "memory", "problem"}
    for library in bitpress.json("devices")["libraries"]:
        assert library.keys() >= {"name", "use", "problem"}


@pytest.mark.parametrize("command", FLAGS)
def test_help_lists_every_flag(bitpress, command):
    for flag in ("-h", "--help"):
        assert command in bitpress.run(flag).stdout
        listed = re.findall(r"-[-\w]+", bitpress.run(command, flag).stdout)
        assert set(FLAGS[command]) <= set(listed)


def test_version(bitpress):
    assert re.match(r"bitpress \d+\.\d+\.\d+", bitpress.run("--version").stdout)


@pytest.mark.parametrize("command", KEYS)
@pytest.mark.parametrize("flag", ["-q", "--quiet"])
def test_quiet_silences_only_the_writers(bitpress, frozen, command, flag):
    line = lines_of(command)[0]
    prepare(frozen, line)
    printed = bitpress.run(*words_of(line), flag, cwd=frozen).stdout
    assert (printed == "") == (command in WRITERS)


@pytest.mark.parametrize("command", WRITERS)
def test_stream_and_ray(bitpress, frozen, tmp_path, out, command):
    source = frozen / ("source" if command in ("quantize", "sparsify") else "gptq")
    flags = ("--format", "auto-round") * (command == "convert")
    hub = MockHub()
    try:
        hub.publish({path.name: path.read_bytes() for path in source.iterdir()})
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path / "hf")}
        bitpress.with_env(no_proxy="*", **settings).run(
            command, REPO, "-o", out, "--stream", *flags
        )
    finally:
        hub.close()
    assert not list(tmp_path.glob("hf/**/*.safetensors"))
    bitpress.run(command, source, "-o", tmp_path / "local", *flags)
    assert digests(out)["model.safetensors"] == digests(tmp_path / "local")["model.safetensors"]

    # test_cluster.py runs it on a cluster, with the Python package's command.
    ray = (command, source, "-o", tmp_path / "spread", *flags, "--ray", "auto")
    assert "Python package" in bitpress.error(*ray, status=WRONG_USAGE)


def test_a_cpp_program_that_uses_every_field_passes(binary, tmp_path):
    """tests/compatibility/api_0_2.cpp, which `make test` has compiled."""
    done = subprocess.run(
        [binary.with_name("api_0_2"), FROZEN, tmp_path], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
