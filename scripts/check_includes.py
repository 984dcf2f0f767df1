"""Fails if a folder of src/ includes one that its CMake target does not link, however indirectly.

A target may link only those that CMakeLists.txt declares before it, so includes run one way.
"""

import re
import sys
from pathlib import Path


def allowed_folders(cmake: str) -> dict[str, set[str]]:
    allowed: dict[str, set[str]] = {}
    for folder, links in re.findall(r"^bitpress_layer\((\w+)([^)]*)\)", cmake, re.MULTILINE):
        below = [allowed.get(name, set()) for name in re.findall(r"bitpress_(\w+)", links)]
        allowed[folder] = {folder, "bitpress"}.union(*below)
    return allowed


def faults(root: Path) -> list[str]:
    allowed = allowed_folders((root / "CMakeLists.txt").read_text())
    found = []
    for path in sorted(path for path in (root / "src").glob("*/**/*") if path.is_file()):
        folder = path.relative_to(root / "src").parts[0]
        for included in re.findall(r'^#include "([^"]+)"', path.read_text(), re.MULTILINE):
            if included.split("/")[0] not in allowed.get(folder, ()):
                found.append(f"{path.relative_to(root)}: {folder}/ may not include {included}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if sys.argv[1:] else "."))) or None)
