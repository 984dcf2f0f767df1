"""Text for `eval` and calibration: start tokens, records, padding, pipes, large files."""

import json
import shutil

import measure
import pytest
from checkpoints import differing, read_tensors
from tiny_models import byte_tokenizer
from tokenizers import Tokenizer, processors

LINES = [f"Line {i} has a caf\u00e9 in it." for i in range(12)]
TEXT = "".join(line + "\n" for line in LINES)
RECORDS = [{"text": line} for line in LINES]
START = 300 - 1  # not the config's bos_token_id


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def score(bitpress, tiny_model):
    def score(file, *flags, model=None, **options):
        words = ("eval", model or tiny_model("llama"), "--text", file, "--context", 32, *flags)
        result = json.loads(bitpress.run(*words, "--json", **options).stdout)
        return result["tokens"], result["perplexity"]

    return score


@pytest.fixture(params=[("gemma3-text", "<bos> $A"), ("llama", "<bos> w0 $A w1")], ids=str)
def with_start(request, tiny_model, tmp_path):
    """A model whose tokenizer puts tokens before a text."""
    name, template = request.param
    folder = shutil.copytree(tiny_model(name), tmp_path / "with-start")
    tokenizer = Tokenizer.from_str(byte_tokenizer().to_str().replace('"w43"', '"<bos>"'))
    tokenizer.add_special_tokens(["<bos>"])
    special = [("<bos>", START), ("w0", 256), ("w1", 257)]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=special)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def start_of(model):
    encoding = Tokenizer.from_file(str(model / "tokenizer.json")).encode("a")
    return encoding.ids[: encoding.special_tokens_mask.index(0)]


def windows_with_start(model):
    start, ids = start_of(model), byte_tokenizer().encode(TEXT).ids
    step = 32 - len(start)
    return jsonl({"input_ids": start + ids[at : at + step]} for at in range(0, len(ids), step))


def test_every_window_of_text_gets_the_start_token(score, save, with_start):
    expected = score(save("ids.jsonl", windows_with_start(with_start)), model=with_start)
    assert score(save("a.txt", TEXT), model=with_start) == expected
    assert score(save("a.jsonl", jsonl(RECORDS)), model=with_start) == expected
    if start_of(with_start) == [START]:
        assert score(save("spelled.txt", "<bos>" + TEXT), model=with_start) == expected


def test_calibration_windows_get_the_start_token(bitpress, save, with_start, tmp_path):
    def calibrated(file):
        out = tmp_path / f"from-{file.name}"
        bitpress.quantize(
            with_start, out, "--method", "gptq", "--calibration", file, "--context", 32
        )
        return read_tensors(out)

    ids = save("ids.jsonl", windows_with_start(with_start))
    assert differing(calibrated(save("a.txt", TEXT)), calibrated(ids)) == []


def test_given_ids_get_no_start_token(score, save, with_start):
    ids = save("ids.jsonl", jsonl([{"input_ids": list(range(64))}]))
    before = score(ids, model=with_start)
    (with_start / "tokenizer.json").unlink()
    assert score(ids, model=with_start) == before


def test_own_text_starts_as_the_tokenizer_does_even_if_other_text_is_cached(
    bitpress, with_start, tmp_path
):
    cache, start = tmp_path / "cache", start_of(with_start)

    def write_text():
        known = set(cache.rglob("*.i32"))
        flags = ("--context", 8, "--max-tokens", 32)
        bitpress.with_env(XDG_CACHE_HOME=str(cache)).json("eval", with_start, *flags)
        (new,) = set(cache.rglob("*.i32")) - known
        ids = memoryview(new.read_bytes()).cast("i").tolist()
        return [ids[at : at + 8] for at in range(0, 32, 8)]

    assert [window[: len(start)] for window in write_text()] == [start] * 4
    (with_start / "tokenizer.json").unlink()
    assert [window[0] for window in write_text()] == [1] * 4


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train", jsonl({"content": line} for line in LINES), "only `content`"),
        ("a.json.txt", json.dumps([{"content": line} for line in LINES]), "only `content`"),
        ("pretty.txt", json.dumps({"data": RECORDS}, indent=2), "only `data`"),
        ("printed.txt", "".join(f"{record}\n" for record in RECORDS), "not valid JSON"),
        ("ids.txt", json.dumps(list(range(200))), "0 is not a record"),
    ],
    ids=lambda value: value[:12],
)
def test_records_are_never_scored_with_their_braces(
    bitpress, tiny_model, save, name, content, cause
):
    flags = ("--text", save(name, content), "--context", 32)
    message = bitpress.error("eval", tiny_model("llama"), *flags)
    assert name in message and cause in message and "read as records" in message


@pytest.mark.parametrize(
    "content",
    [json.dumps(RECORDS), json.dumps(LINES), "".join(json.dumps(r, indent=1) for r in RECORDS)],
    ids=["array", "strings", "indented"],
)
def test_records_are_known_under_any_name(score, save, content):
    assert score(save("a.json.txt", content)) == score(save("a.txt", TEXT))


@pytest.mark.parametrize("start", ["[1] Smith", "[[Category]]", "{{Infobox}}", '{"a": 1} is JSON'])
def test_prose_may_start_with_a_bracket(score, save, start):
    text = start + "\n" + TEXT
    assert score(save("a.txt", text)) == score(save("a.jsonl", jsonl([{"text": text}])))


@pytest.mark.parametrize(
    "value", ["NaN", "[Infinity, -Infinity]", "-1e999", '"half a pair: \\ud83d"']
)
def test_an_unused_field_may_hold_what_python_writes(score, save, value):
    lines = "".join(f'{{"score": {value}, "text": {json.dumps(line)}}}\n' for line in LINES)
    assert score(save("a.jsonl", lines)) == score(save("a.txt", TEXT))


@pytest.mark.parametrize(("side", "pad", "kind"), [("right", 0, int), ("left", -100, bool)])
def test_padding_is_left_out(score, save, side, pad, kind):
    rows = [list(range(size, 2 * size)) for size in (20, 31, 9, 40)]

    def padded(row, filler):
        padding = [filler] * (40 - len(row))
        return row + padding if side == "right" else padding + row

    masked = jsonl(
        {"input_ids": padded(row, pad), "attention_mask": padded([kind(1)] * len(row), kind(0))}
        for row in rows
    )
    bare = jsonl({"input_ids": row} for row in rows)
    assert score(save("masked.jsonl", masked)) == score(save("bare.jsonl", bare))


def test_a_mask_of_another_length_is_refused(bitpress, tiny_model, save):
    file = save("a.jsonl", jsonl([{"input_ids": [5] * 40, "attention_mask": [1, 0]}]))
    message = bitpress.error("eval", tiny_model("llama"), "--text", file, "--context", 32)
    assert "line 1: `attention_mask`" in message


@pytest.mark.parametrize("content", [TEXT, jsonl(RECORDS)], ids=["text", "records"])
def test_text_comes_through_a_pipe(score, save, content):
    assert score("/dev/stdin", input=content) == score(save("a.txt", TEXT))


@pytest.mark.parametrize("flags", [(), ("--avg-bits", 5)], ids=["once", "read twice"])
def test_calibration_comes_through_a_pipe(bitpress, tiny_model, save, tmp_path, out, flags):
    words = ("quantize", tiny_model("llama"), "--method", "gptq", "--context", 32, *flags)
    bitpress.run(*words, "-o", out, "--calibration", "/dev/stdin", input=TEXT)
    bitpress.run(*words, "-o", tmp_path / "filed", "--calibration", save("a.txt", TEXT))
    assert differing(read_tensors(out), read_tensors(tmp_path / "filed")) == []


LARGE = {
    "lines.txt": lambda count: TEXT * count,
    "one-line.txt": lambda count: TEXT.replace("\n", " ") * count,
    "utf-16.txt": lambda count: (TEXT * (count // 2)).encode("utf-16"),
    "records.jsonl": lambda count: jsonl([{"text": TEXT}]) * count,
    "array.json": lambda count: json.dumps([{"text": TEXT}] * count),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_file_is_read_only_as_far_as_needed(bitpress, tiny_model, score, save, name):
    def run(count):
        file = save(name, LARGE[name](count))
        words = ("eval", tiny_model("llama"), "--text", file, "--context", 32, "--max-tokens", 256)
        found = measure.peak_mib(bitpress.command(*words)), score(file, "--max-tokens", 256)
        file.unlink()
        return found

    (small_peak, small), (large_peak, large) = run(2), run(52_000_000 // len(TEXT))
    assert large == small
    assert large_peak < small_peak + 16


def test_records_below_a_title_are_not_scored_as_prose(bitpress, tiny_model, tmp_path):
    (tmp_path / "train").write_text("# exported\n" + '{"text": "some words"}\n' * 40)
    flags = ("--text", tmp_path / "train", "--context", 16)
    assert "line 1" in bitpress.error("eval", tiny_model("llama"), *flags)
