"""The tokenizer against the `tokenizers` package, and text files as people save them."""

import functools
import gzip
import json
import pydoc_data.topics
import random
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from real_models import download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

HUB = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
SPACES = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3_WORDS = CONTRACTIONS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + SPACES
QWEN2_WORDS = CONTRACTIONS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + SPACES
QWEN35_WORDS = CONTRACTIONS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + SPACES
NEMO_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

SAMPLES = [
    "",
    " ",
    "Hello, world! It's what we'LL do; they'd've said I'M 'ſure'.",
    "  two leading spaces, and three trailing   ",
    "tabs\tand\r\nline ends\n\n\n  \n\x0b\x0c\x1c\x1f\x85 x\r",
    "no\u00a0break \u2003em\u2028line\u2029\u3000wide \u180e\u180e x\u200b\u200d\ufeff",
    "Ünïcödé, e\u0301 and é, a\u0323\u0307 a\u0307\u0323, \u212b \ufb01 ① \u1112\u1161\u11ab",
    "Привет, мир! Γειά σου κόσμε. مرحبا بالعالم שלום עולם",
    "你好，世界。こんにちは、カタカナ。안녕하세요 नमस्ते दुनिया क़ สวัสดีครับ",
    "👩‍👩‍👧‍👦 🇯🇵 👍🏽 ❤️ 🤖🤖 𝔘𝔫𝔦 \U0010ffff",
    "1 22 333 4444 1234567890 3.14159 1,000,000 ٣٤٥ ½ Ⅷ x²",
    'def f(x):\n    if x >= 10:\n\t\treturn {"a": [1, 2.0]}  # ok\n\n\nint* p = &q[0]; // /**/\n',
    "nul\x00 and \x04\x06\x7f controls, ▁ marks▁▁ and Ġ Ċ <0x41> of our own",
    "<s>a</s> <s> b <unk><|endoftext|> <|im_start|>user\nhi<|im_end|>\n<|im_",
    "a  [L]  b  [R]  c [R] [L] cat cats _cat cat. écat [N] x[N] [NN] \u2003[L][R]\u3000",
    "a" * 300 + " " * 300 + "\n" * 40 + "ab" * 300 + "=" * 300,
]


def random_texts(count: int) -> list[str]:
    draw = random.Random(5)
    letters = sorted(set("".join(SAMPLES)))
    words = [word for sample in SAMPLES[:-1] for word in sample.split(" ")]
    gaps = [" ", " ", "  ", "\n", "\n\n", "\t", "\r\n", "'"]
    return [
        "".join(draw.choice(draw.choice([letters, words, gaps])) for _ in range(draw.randrange(30)))
        for _ in range(count)
    ]


TEXTS = SAMPLES + random_texts(600)
PROSE = pydoc_data.topics.topics["types"].splitlines()  # English that every Python has


def train(tokenizer: Tokenizer, **options) -> Tokenizer:
    trainer = BpeTrainer(vocab_size=2000, show_progress=False, **options)
    tokenizer.train_from_iterator(PROSE + TEXTS[:200], trainer)
    return tokenizer


def first_token(tokenizer: Tokenizer, template: str = "<s> $A") -> processors.PostProcessor:
    ids = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    return processors.TemplateProcessing(single=template, special_tokens=ids)


def byte_level(words: str, normalizer=None, **options) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(
        [pre.Split(Regex(words), "isolated"), pre.ByteLevel(False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())
    tokenizer.add_special_tokens(["<s>", "</s>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


def llama3() -> Tokenizer:
    spec = json.loads(byte_level(LLAMA3_WORDS, ignore_merges=True).to_str())
    del spec["model"]["merges"][-300:]  # only ignore_merges reaches their tokens
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), first_token(tokenizer)])
    return tokenizer


def sentencepiece(normalizer=None, pre_tokenizer=None, *, byte_tokens=256, strip=1, **options):
    """Trained on words and on runs of spaces, then run on unsplit text, as SentencePiece is."""
    model = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(Regex("▁*[^▁]+"), "isolated")
    special = ["<unk>", "<s>", "</s>"]
    fallback = [f"<0x{byte:02X}>" for byte in range(byte_tokens)]
    spec = json.loads(
        train(tokenizer, special_tokens=special + fallback, limit_alphabet=150).to_str()
    )
    del spec["added_tokens"][len(special) :]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = first_token(tokenizer)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strip)
    return tokenizer


def llama2_legacy() -> Tokenizer:
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    return sentencepiece(normalizers.Sequence(steps))


def gemma() -> Tokenizer:
    space = pre.Split(" ", "merged_with_previous")
    tokenizer = sentencepiece(normalizers.Replace(" ", "▁"), space, strip=0)
    runs = [letter * count for letter in "\n\t▁" for count in range(2, 8)]
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in runs])
    return tokenizer


def with_added_tokens(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.add_tokens(
        [
            AddedToken("[L]", lstrip=True, normalized=False),
            AddedToken("[R]", rstrip=True, normalized=False),
            AddedToken("cat", single_word=True, normalized=False),
            AddedToken("[N]", normalized=True),
            AddedToken("[N", normalized=True, lstrip=True),
            AddedToken("e\u0301", normalized=True),
        ]
    )
    tokenizer.post_processor = first_token(tokenizer, "<s> $A </s>")
    return tokenizer


def metaspace(scheme: str, **options) -> Tokenizer:
    tokenizer = sentencepiece(None, pre.Metaspace(prepend_scheme=scheme), **options)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return tokenizer


FAMILIES: dict[str, Callable[[], Tokenizer]] = {
    "llama2-legacy": llama2_legacy,
    "llama2-metaspace": lambda: sentencepiece(None, pre.Metaspace("▁", "first", split=False)),
    "llama3": llama3,
    "qwen2": lambda: byte_level(QWEN2_WORDS, normalizers.NFC()),
    "gemma3": gemma,
}
VARIATIONS: dict[str, Callable[[], Tokenizer]] = {
    "qwen3.5": lambda: byte_level(QWEN35_WORDS, normalizers.NFC()),
    "mistral-nemo": lambda: byte_level(NEMO_WORDS, ignore_merges=True),
    "added-byte-level": lambda: with_added_tokens(byte_level(QWEN2_WORDS, normalizers.NFKC())),
    "added-legacy": lambda: with_added_tokens(llama2_legacy()),
    "added-metaspace": lambda: with_added_tokens(FAMILIES["llama2-metaspace"]()),
    "fused-unknowns": lambda: metaspace("always", byte_fallback=False),
    "single-unknowns": lambda: metaspace("never", byte_fallback=False, fuse_unk=False),
    "some-byte-tokens": lambda: metaspace("first", byte_tokens=0xE0),
}


@dataclass(frozen=True)
class Ours:
    """The `tokenize` tool, on one tokenizer.json."""

    tool: Path
    file: Path

    @functools.cached_property
    def reference(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.file))

    def expected(self, text: str) -> list[int]:
        return self.reference.encode(text, add_special_tokens=False).ids

    def run(self, command: str, *arguments, lines=(), status: int = 0) -> str:
        done = subprocess.run(
            [self.tool, command, self.file, *map(str, arguments)],
            input="".join(line + "\n" for line in lines),
            capture_output=True,
            encoding="utf-8",
            timeout=60,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def encode(self, texts: list[str], command: str = "encode") -> list[list[int]]:
        output = self.run(command, lines=[text.encode().hex() for text in texts])
        return [list(map(int, line.split())) for line in output.splitlines()]

    def decode(self, rows: list[list[int]], command: str = "decode") -> list[bytes]:
        output = self.run(command, lines=[" ".join(map(str, ids)) for ids in rows])
        return list(map(bytes.fromhex, output.splitlines()))

    def corpus(self, file: Path, vocabulary: int = 10**6, most: int = 10**9) -> list[int]:
        return list(map(int, self.run("corpus", file, vocabulary, most).split()))

    def corpus_error(self, file: Path, vocabulary: int = 10**6) -> str:
        return self.run("corpus", file, vocabulary, status=1)


@pytest.fixture(scope="session")
def named(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Ours]:
    @functools.cache
    def named(name: str) -> Ours:
        if name in HUB:
            file = download(HUB[name], "tokenizer.json") / "tokenizer.json"
        else:
            file = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
            (FAMILIES | VARIATIONS)[name]().save(str(file))
        return Ours(binary.with_name("tokenize"), file)

    return named


@pytest.fixture
def qwen(named) -> Ours:
    return named("qwen2")


@pytest.fixture
def edited(qwen: Ours, tmp_path: Path) -> Callable[..., Ours]:
    """Gives Qwen's tokenizer with other components, and with `model` laid over its model."""

    def edited(model: dict | None = None, **components) -> Ours:
        spec = json.loads(qwen.file.read_bytes()) | components
        spec["model"] |= model or {}
        (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
        return Ours(qwen.tool, tmp_path / "tokenizer.json")

    return edited


def assert_same_ids(ours: Ours, texts: list[str], special: bool = False) -> None:
    rows = ours.encode(texts, "encode-special" if special else "encode")
    expected = ours.reference.encode_batch_fast(texts, add_special_tokens=special)
    for text, ids, encoding in zip(texts, rows, expected, strict=True):
        same = ids == encoding.ids  # pytest takes minutes to show how long lists differ
        assert same, f"{text[:200]!r} gives {ids[:80]}, not {encoding.ids[:80]}"


@pytest.mark.parametrize("name", [*HUB, *FAMILIES])
def test_ids_match_on_the_shared_text(named, shared: Path, name: str):
    texts = [file.read_bytes().decode() for file in (shared / "text").glob("*.txt")]
    assert texts
    assert_same_ids(named(name), texts)


@pytest.mark.parametrize("special", [False, True], ids=["bare", "special"])
@pytest.mark.parametrize("name", [*HUB, *FAMILIES, *VARIATIONS])
def test_ids_match_on_awkward_text(named, name: str, special: bool):
    assert_same_ids(named(name), TEXTS, special)


@pytest.mark.parametrize("name", [*HUB, *FAMILIES, *VARIATIONS])
def test_decoding_matches(named, name: str):
    ours = named(name)
    rows = [encoding.ids for encoding in ours.reference.encode_batch_fast(TEXTS)]
    expected = ours.reference.decode_batch(rows, skip_special_tokens=False)
    assert [text.decode(errors="replace") for text in ours.decode(rows)] == expected


@pytest.mark.parametrize("name", ["llama3", "llama2-legacy"])
def test_decoding_more_ids_only_adds_to_the_end(named, name: str):
    ours = named(name)
    text = "  née 🦀 犬 x"
    ids = ours.expected(text)
    starts = [ids[:count] for count in range(len(ids) + 1)]
    raw = ours.decode(starts)
    assert all(text.encode().startswith(start) for start in raw)
    whole = [start.decode(errors="ignore").encode() for start in raw]
    assert whole != raw
    assert ours.decode(starts, "decode-whole") == whole
    repaired = [w + "\ufffd".encode() * (len(r) - len(w)) for w, r in zip(whole, raw, strict=True)]
    assert ours.decode(starts, "decode-valid") == repaired


def test_an_unknown_id_decodes_to_nothing(qwen: Ours):
    assert qwen.decode([[-1, *qwen.expected("hi"), 10**6]]) == [b"hi"]


def test_a_broken_byte_is_encoded_as_the_replacement_character(qwen: Ours):
    output = qwen.run("encode", lines=[b"a\xffb".hex()])
    assert list(map(int, output.split())) == qwen.expected("a\ufffdb")


@pytest.mark.parametrize("name", ["llama3", "llama2-legacy"])
def test_one_long_word_is_not_merged_in_quadratic_time(named, name: str):
    assert_same_ids(named(name), ["a" * 300_000, " " * 300_000 + "x"])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
)
def test_every_split_behavior_matches(edited, behavior: str, invert: bool):
    split = {
        "type": "Split",
        "pattern": {"Regex": r"[\se]"},
        "behavior": behavior,
        "invert": invert,
    }
    digits = {"type": "Digits", "individual_digits": False}
    spell = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
    ours = edited(pre_tokenizer={"type": "Sequence", "pretokenizers": [split, digits, spell]})
    assert_same_ids(ours, TEXTS[:100])


def test_merges_may_be_strings(qwen: Ours, edited):
    pairs = json.loads(qwen.file.read_bytes())["model"]["merges"]
    assert edited({"merges": list(map(" ".join, pairs))}).encode(SAMPLES) == qwen.encode(SAMPLES)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"normalizer": {"type": "Precompiled"}}, 'normalizer "Precompiled"'),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]}},
            'pre-tokenizer "UnicodeScripts"',
        ),
        ({"post_processor": {"type": "BertProcessing"}}, 'post-processor "BertProcessing"'),
        ({"decoder": {"type": "CTC"}}, 'decoder "CTC"'),
        ({"model": {"type": "Unigram", "vocab": [["a", -1.5]]}}, 'model "Unigram"'),
        ({"model": {"dropout": 0.1}}, '"dropout"'),
        ({"model": {"end_of_word_suffix": "</w>"}}, '"end_of_word_suffix"'),
        ({"model": {"merges": [["a", "nowhere"]]}}, '"nowhere" is not in the vocabulary'),
        ({"model": {"merges": [["a"]]}}, "not a pair"),
        ({"model": {"vocab": {"a": -1}}}, '"a" has no valid id'),
    ],
)
def test_what_is_not_supported_is_refused_by_name(edited, change: dict, cause: str):
    message = edited(**change).run("encode", status=1)
    assert "tokenizer.json: " in message and cause in message and "`input_ids`" in message


def test_a_missing_or_cut_tokenizer_is_named(qwen: Ours, tmp_path: Path):
    ours = Ours(qwen.tool, tmp_path / "tokenizer.json")
    assert "tokenizer.json: does not exist" in ours.run("encode", status=1)
    ours.file.write_bytes(qwen.file.read_bytes()[:5000])
    assert "tokenizer.json: not valid JSON" in ours.run("encode", status=1)


LINES = [" = Café 🦀 = ", 'She said: "a [b], {c} \\".', "    indented, 你好", "The end . "]
CLEAN = "".join(line + "\n" for line in LINES)
RECORDS = [{"id": i, "text": line} for i, line in enumerate(LINES)]


def jsonl(records: list, end: str = "\n") -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records)


def write(path: Path, content: str | bytes) -> Path:
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


SAVED = {
    "clean.txt": CLEAN,
    "bom.txt": "\ufeff" + CLEAN,
    "crlf.txt": CLEAN.replace("\n", "\r\n"),
    "utf-16.txt": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be.txt": CLEAN.encode("utf-16-be"),
    "blank-lines.txt": "\n" + CLEAN.replace("\n", "\n\n \t\n"),
    "no-final-newline.txt": CLEAN[:-1],
    "joined.txt": "".join(f"\ufeff{line}\n" for line in LINES),
    "no-extension": CLEAN,
    "clean.jsonl": jsonl(RECORDS),
    "UPPER.JSON": json.dumps(RECORDS),
    "windows.jsonl": jsonl(RECORDS, "\r\n\r\n").encode("utf-16"),
    "joined.jsonl": jsonl(RECORDS[:2]) + "\ufeff" + jsonl(RECORDS[2:]),
    "ended-and-empty.jsonl": jsonl(
        [{"text": text} for line in LINES for text in (line + "\n", "")]
    ),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "lines.json": jsonl(RECORDS),
    "strings.json": json.dumps(LINES),
    "notepad.jsonl.txt": jsonl(RECORDS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_ids_however_it_was_saved(qwen: Ours, tmp_path: Path, name: str):
    assert qwen.corpus(write(tmp_path / name, SAVED[name])) == qwen.expected(CLEAN)


def test_a_text_file_is_tokenized_as_one_text(named, shared: Path):
    ours, file = named("smollm2"), shared / "text" / "wikitext2-test.txt"
    same = ours.corpus(file) == ours.expected(file.read_text(encoding="utf-8"))
    assert same


def test_a_record_keeps_its_blank_lines(qwen: Ours, tmp_path: Path):
    file = write(tmp_path / "a.jsonl", jsonl([{"text": "a\n\nb"}]))
    assert qwen.corpus(file) == qwen.expected("a\n\nb\n")


@pytest.mark.parametrize("name", ["llama3", "llama2-legacy", "gemma3"])
def test_a_limit_gives_the_start_of_the_same_ids(named, tmp_path: Path, name: str):
    ours, file = named(name), write(tmp_path / "a.txt", CLEAN)
    ids = ours.expected(CLEAN)
    for most in range(len(ids) + 2):
        assert ours.corpus(file, most=most) == ids[:most]


@pytest.mark.parametrize("name", ["llama3", "llama2-legacy", "gemma3"])
def test_a_long_file_that_is_read_in_part_gives_the_same_ids(named, tmp_path: Path, name: str):
    ours, text = named(name), CLEAN * 3000
    ids = ours.expected(text)
    saved = text.replace("\n", "\r\n \r\n")
    for file in (
        write(tmp_path / "a.txt", saved),
        write(tmp_path / "b.txt", saved.encode("utf-16")),
        write(tmp_path / "c.jsonl", jsonl(RECORDS * 3000, "\r\n")),
    ):
        for most in (1, 5000, len(ids) // 3, len(ids)):
            same = ours.corpus(file, most=most) == ids[:most]
            assert same, (file.name, most)


def test_input_ids_need_no_tokenizer(qwen: Ours, tmp_path: Path):
    ours = Ours(qwen.tool, tmp_path / "absent.json")
    file = write(
        tmp_path / "a.jsonl", jsonl([{"input_ids": [1, 2.0]}, {"input_ids": [9], "text": "a"}])
    )
    assert ours.corpus(file, vocabulary=10) == [1, 2, 9]
    assert ours.corpus(file, most=1) == [1]


def test_text_and_ids_keep_their_order(qwen: Ours, tmp_path: Path):
    file = write(tmp_path / "a.jsonl", jsonl([{"text": "a"}, {"input_ids": [7]}, {"text": "b"}]))
    assert qwen.corpus(file) == [*qwen.expected("a\n"), 7, *qwen.expected("b\n")]


GOOD = '{"text": "fine"}\n\n'
BAD = {
    "empty.txt": ("", "is empty"),
    "blank.txt": ("\ufeff \r\n\n", "is empty"),
    "empty.json": ("[]", "is empty"),
    "latin-1.txt": ("fine\ncafé\n".encode("latin-1"), "line 2 is not valid UTF-8"),
    "late.txt": (b"fine\n" * 50_000 + b"\xff\n", "line 50001 is not valid UTF-8"),
    "cut.txt": ("fine\ncafé".encode()[:-1], "line 2 is not valid UTF-8"),
    "cut-16.txt": ("fine\n🦀".encode("utf-16")[:-2], "line 2 is not valid UTF-16"),
    "late.jsonl": (GOOD * 9000 + "5", "line 18001: 5 is not a record"),
    "c4.json.gz": (gzip.compress(GOOD.encode()), "is a gzip archive; unpack it"),
    "train.parquet": (b"PAR1\x15\x04\x15\x00", "is a Parquet file; export it as JSONL"),
    "table.csv": ("id,text\n1,fine\n", "is a table"),
    "chat.jsonl": (GOOD + '{"messages": []}', "line 3: the record is a conversation, which"),
    "field.jsonl": (GOOD + '{"content": "a"}', "line 3: the record has only `content`"),
    "null.jsonl": (GOOD + '{"text": null}', "line 3: `text` is null"),
    "unclosed.jsonl": (GOOD + '{"text": "a"\n' + GOOD, "line 3: the record is not valid JSON"),
    "cut.jsonl": (GOOD + '{"text": "a', "line 3: the record is not valid JSON"),
    "fence.jsonl": ("```json\n" + GOOD, "line 1: a Markdown fence is not JSON"),
    "comment.jsonl": (GOOD + "// more\n", "line 3: a comment is not JSON"),
    "prose.jsonl": ("Just words.\n", "line 1: the record is not valid JSON"),
    "cut.json": ('\n["a",\n"b",\n', "line 2: the array is never closed"),
    "number.json": ('[\n"a",\n5\n]', "line 3: 5 is not a record"),
    "negative.jsonl": (GOOD + '{"input_ids": [1, -100]}', "line 3: `input_ids` holds -100"),
    "large.jsonl": (GOOD + '{"input_ids": [5000]}', "line 3: the id 5000 is outside"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_line_and_cause(qwen: Ours, tmp_path: Path, name: str):
    content, cause = BAD[name]
    assert f"{name}: {cause}" in qwen.corpus_error(write(tmp_path / name, content), 5000)


def test_a_folder_or_a_missing_file_is_named(qwen: Ours, tmp_path: Path):
    assert f"{tmp_path}: is a folder" in qwen.corpus_error(tmp_path)
    assert "absent.txt: " in qwen.corpus_error(tmp_path / "absent.txt")


def test_a_token_that_the_model_lacks_is_named(qwen: Ours, tmp_path: Path):
    message = qwen.corpus_error(write(tmp_path / "a.txt", "a<|im_end|>"), vocabulary=2000)
    assert '"<|im_end|>"' in message and "vocabulary of 2000" in message
