"""The GGUF contest's results as a Markdown table, and as an SVG plot of KL against size."""

import math
from typing import Any

import report

Record = dict[str, Any]
Results = dict[str, Record]

TEXTS = {"wikitext": "WikiText-2", "code": "Python code"}
TOOLS = {
    "plain": ("llama-quantize", "#7f7f7f"),
    "peer": ("llama-quantize --imatrix", "#d62728"),
    "search": ("search", "#8c564b"),
    "fast": ("fast", "#2ca02c"),
    "gptq": ("gptq", "#1f77b4"),
    "size": ("gptq --size", "#9467bd"),
}
PANEL, HEIGHT, MARGIN = 430, 420, 56


def table(results: Results) -> str:
    """Our figures are followed by their ratios to the peer's."""

    def cells(name: str, record: Record) -> list[str]:
        tool, preset = name.split("-")
        peer = results.get(f"{'plain' if tool == 'search' else 'peer'}-{preset}", record)

        def figure(digits: int, *keys: str) -> str:
            if keys[0] not in record:
                return "not run"
            ours: Any = record
            theirs: Any = peer if keys[0] in peer else record
            for key in keys:
                ours, theirs = ours[key], theirs[key]
            has_peer = tool not in ("plain", "peer") and keys[0] in peer
            ratio = f" ({ours / theirs:.2f})" if has_peer else ""
            return f"{ours:,.{digits}f}{ratio}"

        return [
            preset,
            f"`{TOOLS[tool][0]}`",
            f"{record['tensor_bytes'] / 1e6:,.1f}",
            figure(0, "cpu_seconds"),
            figure(0, "peak_mib"),
            *(figure(4, text, "kl_mean") for text in TEXTS),
        ]

    def place(name: str) -> tuple[int, int]:
        tool, preset = name.split("-")
        return -results[f"peer-{preset}"]["tensor_bytes"], list(TOOLS).index(tool)

    header = ["Size of", "Tool", "Tensor MB", "CPU seconds", "Peak MiB"]
    header += [f"KL on {text}" for text in TEXTS.values()]
    return report.table(header, [cells(name, results[name]) for name in sorted(results, key=place)])


def label(left: float, top: float, words: str, anchor: str = "middle", colour: str = "#444") -> str:
    return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def panel(results: Results, text: str, left: int) -> list[str]:
    results = {name: row for name, row in results.items() if text in row}
    sizes: list[float] = [record["tensor_bytes"] / 1e6 for record in results.values()]
    losses: list[float] = [record[text]["kl_mean"] for record in results.values()]
    least, most = min(sizes) - 30, max(sizes) + 30
    low, high = min(losses) / 1.2, max(losses) * 1.2
    start, end, bottom, top = left + MARGIN, left + PANEL - 10, HEIGHT - MARGIN, 40

    def x(size: float) -> float:
        return round(start + (size - least) / (most - least) * (end - start), 1)

    def y(loss: float) -> float:
        return round(bottom + math.log(loss / low) / math.log(high / low) * (top - bottom), 1)

    title = f"KL on {TEXTS[text]} against megabytes of tensors"
    parts = [label((start + end) / 2, bottom + 38, title)]
    for size in range(math.ceil(least / 100) * 100, int(most), 100):
        parts += [f'<path d="M{x(size)} {bottom}V{top}" stroke="#ddd"/>']
        parts += [label(x(size), bottom + 18, str(size))]
    for loss in (first * 10.0**power for power in range(-4, 2) for first in (1, 2, 5)):
        if low <= loss <= high:
            parts += [f'<path d="M{start} {y(loss)}H{end}" stroke="#ddd"/>']
            parts += [label(start - 6, y(loss) + 4, f"{loss:g}", "end")]
    for tool, (_, colour) in TOOLS.items():
        points = sorted(
            (x(record["tensor_bytes"] / 1e6), y(record[text]["kl_mean"]), name.split("-")[1])
            for name, record in results.items()
            if name.startswith(f"{tool}-")
        )
        line = " ".join(f"{across},{down}" for across, down, _ in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}"/>')
        for across, down, preset in points:
            parts.append(f'<circle cx="{across}" cy="{down}" r="3" fill="{colour}"/>')
            if tool == "peer":
                parts.append(label(across + 4, down - 8, preset, "middle", colour))
    return parts


def plot(results: Results) -> str:
    width = PANEL * len(TEXTS)
    parts = [f'<rect width="{width}" height="{HEIGHT}" fill="white"/>']
    left = MARGIN
    for name, colour in TOOLS.values():
        parts.append(label(left, 20, f"● {name}", "start", colour))
        left += 40 + 6 * len(name)
    for i, text in enumerate(TEXTS):
        parts += panel(results, text, i * PANEL)
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="11">', *parts, "</svg>\n"])
