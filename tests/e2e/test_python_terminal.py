"""What the Python package sends to the terminal."""

import sys
from pathlib import Path

import bitpress as package
import pytest
from command_line import Bitpress
from test_terminal import NAMES, WARNS, break_stream, each_name, harmless, run  # noqa: F401


@pytest.fixture
def command(bitpress):
    return Bitpress(Path(sys.executable).with_name("bitpress"), bitpress.env)


@each_name
def test_its_command_escapes_names(command, llama, tmp_path, name):
    assert NAMES[name] in harmless(command, "inspect", tmp_path / name, status=1)
    assert NAMES[name] in harmless(command, "quantize", llama, "-o", tmp_path / name)


def test_its_command_needs_no_standard_error(command, llama, out, break_stream):  # noqa: F811
    done = run(command, "quantize", llama, "-o", out, *WARNS, preexec_fn=break_stream(2))
    assert done.returncode == 0 and done.stdout.startswith(b"Wrote")


@each_name
def test_messages_are_escaped_and_fields_are_exact(llama, tmp_path, out, name):
    path = tmp_path / name
    with pytest.raises(package.Error) as raised:
        package.inspect(path)
    assert NAMES[name] in str(raised.value) and raised.value.file == str(path)
    with pytest.warns(package.BitpressWarning) as warned:
        package.quantize(llama.rename(path), out, stream=True)
    assert any(NAMES[name] in str(warning.message) for warning in warned)
