"""A GGUF file's tokenizer: llama.cpp's ids, and ours from the file, against `tokenizers`."""

import functools
import json
import shutil
import subprocess
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import llama_cpp
import pytest
import synthetic
from checkpoints import read_json, write_json
from gguf_patterns import PATTERNS
from real_models import download
from runnable import RUNNABLE
from test_tokenizer import FAMILIES, HUB, PROSE, SAMPLES, TEXTS, Ours, first_token
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

MIXED = [
    "Hello, world! It's what we'LL do; they'd've said I'M sure. camelCase HTTPServer a/b.\n//c",
    "  two leading spaces, and three trailing   \n\n\tx\r\ny      z",
    "Ünïcödé café, naïve. Привет, мир! Γειά σου κόσμε. مرحبا بالعالم שלום עולם",
    "你好，世界。こんにちは、カタカナ。abc中文def 안녕하세요",
    "👩‍👩‍👧‍👦 🇯🇵 👍🏽 🤖🤖 (x) [y] $5 + 3 = 8 | ~",
    "1 22 333 4444 1234567890 3.14159 1,000,000 v2 x86",
    'def f(x):\n    if x >= 10:\n\t\treturn {"a": [1, 2.0]}  # ok\n\n\nint* p = &q[0]; // /**/\n',
    "नमस्ते दुनिया สวัสดีครับ",
]
GGUF = ("--format", "gguf")
ADDED = "<|im_start|>user\nhi <tool>there</tool><|im_end|> and   so<s>on"
TEXT = "\n".join([*MIXED, ADDED, *PROSE[:20]])


@functools.cache
def unsplit_vocabulary() -> str:
    """Its merges cross words, so that any other way of splitting gives other ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    trainer = BpeTrainer(vocab_size=1200, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(MIXED * 3 + SAMPLES[:-4] + PROSE[:20], trainer)
    tokenizer.add_special_tokens(["<s>", "</s>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool>", "</tool>"])
    return tokenizer.to_str()


def splitting(*steps, ignore_merges=False) -> Tokenizer:
    tokenizer = Tokenizer.from_str(unsplit_vocabulary())
    steps = [pre.Split(Regex(s), "isolated") if isinstance(s, str) else s for s in steps]
    if not isinstance(steps[-1], pre.ByteLevel):
        steps.append(pre.ByteLevel(False, use_regex=False))
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    tokenizer.model.ignore_merges = ignore_merges
    return tokenizer


def qwen2() -> Tokenizer:
    return splitting(*PATTERNS["qwen2"]())


@functools.cache
def from_sentencepiece(name: str) -> str:
    """With the merges that transformers gives such a model: every way to make each token."""
    spec = json.loads(FAMILIES[name]().to_str())
    vocab = spec["model"]["vocab"]
    vocab |= {token["content"]: token["id"] for token in spec["added_tokens"]}
    spec["model"]["merges"] = [
        [token[:cut], token[cut:]]
        for token in sorted(vocab, key=vocab.get)
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in vocab and token[cut:] in vocab
    ]
    return json.dumps(spec)


@dataclass
class Converted:
    folder: Path
    file: Path
    summary: dict
    ours: Ours

    def __getitem__(self, key: str):
        field = self.fields.get(key if "." in key else f"tokenizer.ggml.{key}")
        return field and field.contents()

    @functools.cached_property
    def fields(self):
        return gguf.GGUFReader(self.file).fields

    def llama_cpp_ids(self, text: str) -> list[int]:
        (self.folder.parent / "text").write_bytes(text.encode())
        done = subprocess.run(
            [llama_cpp.prefix() / "bin/llama-tokenize", "-m", self.file, "--ids", "--no-escape"]
            + ["-f", self.folder.parent / "text", "--log-disable"],
            capture_output=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def assert_agrees(self, tokenizer: Tokenizer, text: str = TEXT, our_texts=TEXTS[:120]) -> None:
        spelled = [tokenizer.id_to_token(id) for id in self.llama_cpp_ids(text)]
        assert spelled == [tokenizer.id_to_token(id) for id in tokenizer.encode(text).ids]
        texts = [text, *our_texts]
        rows = self.ours.encode(texts, "encode-special")
        for one, ids in zip(texts, rows, strict=True):
            assert ids == tokenizer.encode(one).ids, one


def model_with(folder: Path, tokenizer: Tokenizer, spare_rows: int = 5) -> Path:
    rows = tokenizer.get_vocab_size() + spare_rows
    sizes = {"hidden": 32, "intermediate": 32, "layers": 1, "heads": 2, "tied": True}
    synthetic.write_checkpoint(folder, synthetic.llama(vocab=rows, **sizes))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def convert(bitpress, tmp_path):
    def convert(source: Tokenizer | Path, **files) -> Converted:
        folder = source if isinstance(source, Path) else model_with(tmp_path / "model", source)
        for name, content in files.items():
            write_json(folder / f"{name}.json", content)
        file = tmp_path / "model.gguf"
        summary = bitpress.quantize(folder, file, "--scheme", "Q8_0", "--overwrite")
        return Converted(folder, file, summary, Ours(bitpress.binary.with_name("tokenize"), file))

    return convert


@pytest.mark.parametrize("name", PATTERNS)
def test_each_pattern_gets_a_name_that_splits_alike(convert, name):
    tokenizer = splitting(*PATTERNS[name](), ignore_merges=name in ("llama-bpe", "tekken", "youtu"))
    converted = convert(tokenizer)
    assert (converted["model"], converted["pre"]) == ("gpt2", name.split("/")[0])
    # With these, build 9222 ends a word at a combining mark.
    cuts_at_marks = name in ("tekken", "gpt-4o", "kimi-k2")
    text = TEXT.replace(MIXED[-1], "") if cuts_at_marks else TEXT
    converted.assert_agrees(tokenizer, text, [TEXT, *TEXTS[:120]])


@pytest.mark.parametrize("name", HUB)
def test_real_tokenizers_agree_after_a_fine_tune_adds_tokens(convert, name):
    tokenizer = Tokenizer.from_file(str(download(HUB[name], "tokenizer.json") / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool>", "</tool>"])
    convert(tokenizer).assert_agrees(tokenizer)


@pytest.mark.parametrize("name", ["llama2-legacy", "llama2-metaspace", "gemma3"])
def test_sentencepiece_agrees(convert, name):
    tokenizer = Tokenizer.from_str(from_sentencepiece(name))
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ("<tool>", "</tool>")])
    converted = convert(tokenizer)
    assert (converted["model"], converted["add_space_prefix"]) == ("llama", name != "gemma3")
    types = converted["token_type"]
    assert types[:4] == [2, 3, 3, 6] and types.count(6) == 256
    # Build 9222 puts a space after every added token, as only the legacy form does.
    text = "\n".join(MIXED) if name == "llama2-metaspace" else TEXT
    converted.assert_agrees(tokenizer, text, [*MIXED, ADDED])
    plain = tokenizer.encode(MIXED[2], add_special_tokens=False).ids
    assert converted.ours.decode([plain]) == [MIXED[2].encode()]


def test_gemma_4_keeps_its_merges(convert, tmp_path):
    spec = json.loads(from_sentencepiece("gemma3"))
    # As in the real one, no token joins a line end to anything else.
    merges = [(pair, set("".join(pair))) for pair in spec["model"]["merges"]]
    spec["model"]["merges"] = [pair for pair, used in merges if "\n" not in used or len(used) == 1]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    rows = tokenizer.get_vocab_size()
    model = RUNNABLE["gemma4_text"]
    sizes = {"vocab_size": rows, "vocab_size_per_layer_input": rows}
    folder = replace(model, options=model.options | sizes).save(tmp_path)
    tokenizer.save(str(folder / "tokenizer.json"))
    converted = convert(folder)
    assert converted["model"] == "gemma4"
    converted.assert_agrees(tokenizer, TEXT, MIXED)


def test_a_normalizer_is_applied_by_us_and_not_by_llama_cpp(convert):
    tokenizer = qwen2()
    tokenizer.normalizer = normalizers.NFC()
    converted = convert(tokenizer)
    converted.assert_agrees(tokenizer)
    decomposed = unicodedata.normalize("NFD", MIXED[2])
    assert converted.llama_cpp_ids(decomposed) == qwen2().encode(decomposed).ids
    assert converted.ours.encode([decomposed]) == [tokenizer.encode(MIXED[2]).ids]


def test_types_padding_ids_and_templates(convert):
    tokenizer = qwen2()
    tokenizer.post_processor = first_token(tokenizer)
    count = tokenizer.get_vocab_size()
    start, end, turn_start, turn_end = range(count - 6, count - 2)
    templates = [{"name": "default", "template": "A"}, {"name": "tool use", "template": "B"}]
    converted = convert(
        tokenizer,
        tokenizer_config={
            "eos_token": {"content": "</s>"},
            "pad_token": "<|im_start|>",
            "chat_template": templates,
            "added_tokens_decoder": {str(count + 1): {"content": "<late>", "special": True}},
        },
        generation_config={"eos_token_id": [turn_end, end, 10**6]},
    )
    assert converted["tokens"][count - 1 : count + 2] == ["</tool>", f"[PAD{count}]", "<late>"]
    assert converted["token_type"][count - 7 :] == [1, 3, 3, 3, 3, 4, 4, 5, 3, 5, 5, 5]
    ids = [converted[f"{role}_token_id"] for role in ("bos", "eos", "eot", "eom", "padding")]
    assert ids == [start, end, turn_end, None, turn_start]
    assert (converted["add_bos_token"], converted["add_eos_token"]) == (True, False)
    assert converted["tokenizer.chat_template"] == "A"
    assert converted["tokenizer.chat_template.tool_use"] == "B"
    assert converted["tokenizer.chat_templates"] == ["tool_use"]
    converted.assert_agrees(tokenizer)

    (converted.folder / "chat_template.jinja").write_text("C")
    assert convert(converted.folder)["tokenizer.chat_template"] == "C"


def test_an_added_token_without_a_row_is_left_out_and_named(convert, tmp_path):
    converted = convert(model_with(tmp_path / "short", qwen2(), spare_rows=-1))
    assert converted["tokens"][-1] == "<tool>"
    assert any("no row for </tool>" in warning for warning in converted.summary["warnings"])


def with_step(part: str, step) -> Tokenizer:
    tokenizer = qwen2()
    setattr(tokenizer, part, step)
    return tokenizer


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: splitting(r"\p{L}{1,7}|\s+"), r"`\p{L}{1,7}|\s+`"),
        (lambda: splitting(pre.Punctuation()), "Punctuation"),
        (lambda: splitting(pre.ByteLevel(True)), '"add_prefix_space":true'),
        (lambda: with_step("normalizer", normalizers.Lowercase()), "Lowercase"),
        (lambda: with_step("pre_tokenizer", pre.Metaspace()), "byte fallback"),
        (lambda: Tokenizer(models.WordLevel({"a": 0}, "a")), "WordLevel"),
    ],
)
def test_what_llama_cpp_would_split_wrongly_is_refused(bitpress, tmp_path, make, words):
    message = bitpress.refusal(model_with(tmp_path / "model", make()), tmp_path / "out.gguf", *GGUF)
    assert "tokenizer.json" in message and words in message


def test_a_tokenizer_of_another_model_is_refused(bitpress, llama, tmp_path):
    qwen2().save(str(llama / "tokenizer.json"))
    assert "only 256 rows" in bitpress.refusal(llama, tmp_path / "out.gguf", *GGUF)


def test_only_a_model_without_any_tokenizer_file_goes_without(bitpress, convert, llama, tmp_path):
    converted = convert(llama)
    assert converted["model"] == "none"
    assert sum("no tokenizer" in warning for warning in converted.summary["warnings"]) == 1
    assert "holds no tokenizer" in bitpress.error("generate", converted.file, "--prompt", "a")
    (llama / "tokenizer.model").write_bytes(b"\n")
    assert "save_pretrained" in bitpress.refusal(llama, tmp_path / "out.gguf", *GGUF)


@pytest.mark.parametrize("name", ["qwen2", "llama2-legacy"])
def test_dequantize_and_a_second_quantize_keep_the_tokenizer(bitpress, convert, tmp_path, name):
    from transformers import AutoTokenizer

    tokenizer = qwen2() if name == "qwen2" else Tokenizer.from_str(from_sentencepiece(name))
    config = {"eos_token": "</s>", "chat_template": "{{ messages[0].content + eos_token }}"}
    first = convert(tokenizer, tokenizer_config=config)
    keys = {key: first[key] for key in first.fields if key.startswith("tokenizer.")}
    bitpress.dequantize(first.file, tmp_path / "floats")
    loaded = AutoTokenizer.from_pretrained(tmp_path / "floats")
    assert loaded.encode(TEXT) == tokenizer.encode(TEXT).ids
    chat = loaded.apply_chat_template([{"role": "user", "content": "hi"}], tokenize=False)
    assert chat == "hi</s>"
    assert read_json(tmp_path / "floats/generation_config.json")["eos_token_id"] == [
        tokenizer.token_to_id("</s>")
    ]
    second = convert(Path(shutil.copy(first.file, tmp_path / "first.gguf")))
    assert {key: second[key] for key in second.fields if key.startswith("tokenizer.")} == keys


def test_generate_and_eval_need_only_the_file(bitpress, convert, tmp_path):
    tokenizer = qwen2()
    converted = convert(tokenizer)
    (tmp_path / "text.txt").write_text(TEXT)
    words = ("generate", converted.file, "--prompt", MIXED[0], "--max-tokens", 3)
    written = bitpress.json(*words, "--temperature", 0)
    assert written["prompt_ids"] == tokenizer.encode(MIXED[0]).ids
    assert len(written["token_ids"]) == 3

    text = ("--text", tmp_path / "text.txt", "--context", 32)
    alone = bitpress.json("eval", converted.file, *text)
    against = bitpress.json("eval", converted.file, "--against", converted.folder, *text)
    assert alone["perplexity"] == pytest.approx(against["perplexity"])

    enders = {"eos_token_id": [tokenizer.token_to_id("</s>"), written["token_ids"][0]]}
    convert(converted.folder, generation_config=enders)
    assert bitpress.json(*words, "--temperature", 0)["token_ids"] == []
