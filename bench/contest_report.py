"""The contest's results as a Markdown table, and as an SVG plot of KL against time."""

import math
from collections import Counter
from typing import Any

from contest_rows import MAIN_SIZE, Row

import report

Record = dict[str, Any]
Results = list[tuple[Row, Record]]

TEXTS = {"wikitext": "WikiText-2", "code": "Python code"}
COLOURS = ["#1f77b4", "#2ca02c", "#d62728", "#9467bd", "#8c564b"]
WIDTH, MARGIN, LABELS_WIDTH, LABEL_HEIGHT = 860, 60, 260, 15


def machine_marks(results: Results) -> dict[str, str]:
    """No mark for the machine of most rows, and daggers for the others."""
    counts = Counter(record["machine"] for _, record in results)
    return {machine: "†" * rank for rank, (machine, _) in enumerate(counts.most_common())}


def main_rows(results: Results) -> Results:
    """Setting by setting, so that rivals stand together."""
    settings = [row.setting for row, _ in results]
    main = [(row, record) for row, record in results if row.size == MAIN_SIZE and row.seed is None]
    return sorted(main, key=lambda result: settings.index(result[0].setting))


def seed_rows(results: Results) -> Results:
    """Each row that was run with other seeds, and then those runs."""
    seeded = {(row.method, row.setting, row.size) for row, _ in results if row.seed is not None}
    found = [pair for pair in results if (pair[0].method, pair[0].setting, pair[0].size) in seeded]
    return sorted(found, key=lambda result: (result[0].peer is None, result[0].name))


def table(results: Results, marks: dict[str, str]) -> str:
    def method(row: Row) -> str:
        return row.method if row.seed is None else f"{row.method}, seed {row.seed}"

    def minutes(record: Record) -> str:
        return f"{record['seconds'] / 60:.1f}{marks[record['machine']]}"

    def kl(record: Record, text: str) -> str:
        return f"{record[text]['kl_mean']:.4f} ± {record[text]['kl_mean_error']:.4f}"

    header = ["Method", "Setting", "CPU minutes", *(f"KL on {name}" for name in TEXTS.values())]
    rows = [
        [method(row), row.setting, minutes(record), *(kl(record, t) for t in TEXTS)]
        for row, record in results
    ]
    return report.table(header, rows)


def names(rows: list[Row]) -> str:
    return ", ".join(f"`{row.name}`" for row in rows)


def loading(results: Results) -> str:
    """What transformers made of the results that it was given."""
    tried = {row: record["transformers"] for row, record in results if "transformers" in record}
    differences = [one["largest_logit_difference"] for one in tried.values() if one["loads"]]
    sentences = []
    if differences:
        sentences.append(
            f"transformers loads {len(differences)} of the {len(tried)} results that it was given. "
            f"On a short text, its logits are within {max(differences):g} of those of the weights "
            "that bitpress reads."
        )
    if refused := [row for row, one in tried.items() if not one["loads"]]:
        sentences.append(f"transformers does not load {names(refused)}.")
    return " ".join(sentences)


def markdown(results: Results, unrun: list[Row]) -> str:
    marks = machine_marks(results)
    machines = [f"{mark} on {machine}".strip() for machine, mark in marks.items()]
    parts = [table(main_rows(results), marks), f"Measured {'; '.join(machines)}.", loading(results)]
    if unrun:
        parts.append(f"Not yet run: {names(unrun)}.")
    parts.append("![KL against time](contest.svg)")
    if seeds := seed_rows(results):
        parts += ["## Other seeds", table(seeds, marks)]
    for size in dict.fromkeys(row.size for row, _ in results if row.size != MAIN_SIZE):
        of_size = [(row, record) for row, record in results if row.size == size]
        parts += [f"## SmolLM2-{size}-Instruct", table(of_size, marks)]
    return "\n\n".join(filter(None, parts))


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


def plot(all_results: Results) -> str:
    results, marks = main_rows(all_results), machine_marks(all_results)
    height = LABEL_HEIGHT * max(len(results), 25) + MARGIN + 20
    x = Axis([record["seconds"] for _, record in results], MARGIN, WIDTH - LABELS_WIDTH)
    y = Axis([record["wikitext"]["kl_mean"] for _, record in results], height - MARGIN, 20)

    def text(left: float, top: float, words: str, anchor: str, colour: str = "#444") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    for tick in x.ticks():
        parts.append(f'<path d="M{x(tick)} {y.start}V{y.end}" stroke="#ddd"/>')
        parts.append(text(x(tick), y.start + 18, f"{tick:g}", "middle"))
    for tick in y.ticks():
        parts.append(f'<path d="M{x.start} {y(tick)}H{x.end}" stroke="#ddd"/>')
        parts.append(text(x.start - 6, y(tick) + 4, f"{tick:g}", "end"))
    parts.append(text(WIDTH / 2, height - 16, "KL on WikiText-2 against CPU seconds", "middle"))
    settings = list(dict.fromkeys(row.setting for row, _ in results))
    # The points crowd, so their labels stand in a column, in the order of their KL.
    by_kl = sorted(results, key=lambda result: result[1]["wikitext"]["kl_mean"])
    for rank, (row, record) in enumerate(by_kl):
        left, top = x(record["seconds"]), y(record["wikitext"]["kl_mean"])
        colour = COLOURS[settings.index(row.setting)]
        fill = "white" if row.peer else colour
        level = round(y.start + (rank + 0.5) / len(results) * (y.end - y.start), 1)
        parts.append(f'<path d="M{left} {top}L{x.end + 10} {level}" stroke="{colour}40"/>')
        parts.append(f'<circle cx="{left}" cy="{top}" r="4" fill="{fill}" stroke="{colour}"/>')
        label = f"{row.method.replace('`', '')}, {row.setting}{marks[record['machine']]}"
        parts.append(text(x.end + 14, level + 4, label, "start", colour))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="11">', *parts, "</svg>\n"])
