"""The contest's results as a Markdown table, and as an SVG plot of KL against time."""

import math
from collections import Counter
from typing import Any

from contest_rows import Row

import report

Record = dict[str, Any]
Results = list[tuple[Row, Record]]

TEXTS = {"wikitext": "WikiText-2", "code": "Python code"}
COLOURS = ["#1f77b4", "#2ca02c", "#d62728", "#9467bd", "#8c564b"]
WIDTH, HEIGHT, MARGIN, LABELS_WIDTH = 860, 460, 60, 260


def machine_marks(results: Results) -> dict[str, str]:
    """No mark for the machine of most rows, and daggers for the others."""
    counts = Counter(record["machine"] for _, record in results)
    return {machine: "†" * rank for rank, (machine, _) in enumerate(counts.most_common())}


def table(results: Results) -> str:
    marks = machine_marks(results)

    def minutes(record: Record) -> str:
        return f"{record['seconds'] / 60:.1f}{marks[record['machine']]}"

    def kl(record: Record, text: str) -> str:
        return f"{record[text]['kl_mean']:.4f} ± {record[text]['kl_mean_error']:.4f}"

    header = ["Method", "Setting", "CPU minutes", *(f"KL on {name}" for name in TEXTS.values())]
    rows = [
        [row.method, row.setting, minutes(record), *(kl(record, t) for t in TEXTS)]
        for row, record in results
    ]
    machines = [f"{mark} on {machine}".strip() for machine, mark in marks.items()]
    return f"{report.table(header, rows)}\n\nMeasured {'; '.join(machines)}."


class Axis:
    """Logarithmic, over whole decades."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        self.low = math.floor(math.log10(min(values)))
        self.high = math.floor(math.log10(max(values))) + 1
        self.start, self.end = start, end

    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]

    def __call__(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def plot(results: Results) -> str:
    x = Axis([record["seconds"] for _, record in results], MARGIN, WIDTH - LABELS_WIDTH)
    y = Axis([record["wikitext"]["kl_mean"] for _, record in results], HEIGHT - MARGIN, 20)

    def text(left: float, top: float, words: str, anchor: str, colour: str = "#444") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for tick in x.ticks():
        parts.append(f'<path d="M{x(tick)} {y.start}V{y.end}" stroke="#ddd"/>')
        parts.append(text(x(tick), y.start + 18, f"{tick:g}", "middle"))
    for tick in y.ticks():
        parts.append(f'<path d="M{x.start} {y(tick)}H{x.end}" stroke="#ddd"/>')
        parts.append(text(x.start - 6, y(tick) + 4, f"{tick:g}", "end"))
    parts.append(text(WIDTH / 2, HEIGHT - 16, "KL on WikiText-2 against CPU seconds", "middle"))
    settings = list(dict.fromkeys(row.setting for row, _ in results))
    marks = machine_marks(results)
    # The points crowd, so their labels stand in a column, in the order of their KL.
    by_kl = sorted(results, key=lambda result: result[1]["wikitext"]["kl_mean"])
    for rank, (row, record) in enumerate(by_kl):
        left, top = x(record["seconds"]), y(record["wikitext"]["kl_mean"])
        colour = COLOURS[settings.index(row.setting)]
        fill = "white" if row.is_peer else colour
        level = round(y.start + (rank + 0.5) / len(results) * (y.end - y.start), 1)
        parts.append(f'<path d="M{left} {top}L{x.end + 10} {level}" stroke="{colour}40"/>')
        parts.append(f'<circle cx="{left}" cy="{top}" r="4" fill="{fill}" stroke="{colour}"/>')
        label = f"{row.method.replace('`', '')}, {row.setting}{marks[record['machine']]}"
        parts.append(text(x.end + 14, level + 4, label, "start", colour))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="11">', *parts, "</svg>\n"])
