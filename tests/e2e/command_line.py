"""Runs the bitpress binary as a user would."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

FAILED = 1
WRONG_USAGE = 2
TIMEOUT_SECONDS = 600


def partial_of(output: Path) -> Path:
    return output.with_name(output.name + ".partial")


@dataclass(frozen=True)
class Bitpress:
    binary: Path
    env: dict[str, str]

    def with_env(self, **variables: str) -> "Bitpress":
        return Bitpress(self.binary, self.env | variables)

    def command(self, *arguments) -> list[str]:
        return [os.fspath(self.binary), *map(str, arguments)]

    def run(self, *arguments, status: int | None = 0, **options) -> subprocess.CompletedProcess:
        """Asserts the exit status, unless `status` is None."""
        done = subprocess.run(
            self.command(*arguments),
            env=self.env,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            **options,
        )
        assert status in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done

    def json(self, *arguments) -> dict:
        return json.loads(self.run(*arguments, "--json").stdout)

    def quantize(self, source, output: Path, *flags) -> dict:
        return self.json("quantize", source, "-o", output, *flags)

    def dequantize(self, source, output: Path, *flags) -> dict:
        return self.json("dequantize", source, "-o", output, *flags)

    def error(self, *arguments, status: int | None = FAILED, **options) -> str:
        """The message of a command that must fail; None allows either failing status."""
        done = self.run(*arguments, status=status, **options)
        assert done.returncode in (FAILED, WRONG_USAGE), f"exit {done.returncode}: {done.stderr}"
        _, prefix, message = done.stderr.partition("bitpress: error: ")
        assert prefix, done.stderr
        return message

    def least_memory(self, *arguments) -> int:
        """In MiB, as the refusal of less names it."""
        message = self.error(*arguments, "--memory", "1MB", status=WRONG_USAGE)
        return int(re.search(r"--memory (\d+)MiB or more", message)[1])

    def refusal(self, source, output: Path, *flags, status: int | None = FAILED) -> str:
        """The message of a `quantize` that must fail before it writes anything."""
        message = self.error("quantize", source, "-o", output, *flags, status=status)
        assert not output.exists()
        assert not partial_of(output).exists()
        return message
