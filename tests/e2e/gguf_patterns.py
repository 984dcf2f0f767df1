"""The steps of published pre-tokenizers, by llama.cpp's name and a note. A string is a pattern."""

import llama_cpp
from test_tokenizer import CONTRACTIONS, LLAMA3_WORDS, NEMO_WORDS, QWEN2_WORDS, QWEN35_WORDS
from tokenizers import Regex
from tokenizers.pre_tokenizers import ByteLevel, Digits, Split

ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPELLED_ENDINGS = "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
GPT4O = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+" + ENDINGS + "?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*" + ENDINGS + "?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
KIMI = r"[\p{Han}]+|" + GPT4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/", "")
SEED = (
    ENDINGS + "|[^\r\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\r\n]+|\\s*[\r\n]+|"
    r"\s+(?!\S)|\s+"
)
EXAONE_MOE = (
    CONTRACTIONS + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]?|"
    r"\s*[\r\n]|\s+(?!\S)|\s+"
)
JAIS2 = LLAMA3_WORDS.removesuffix(r"|\s+(?!\S)|\s+") + (
    r"|\s{512}(?!\S)|\s{256}(?!\S)|\s{128}(?!\S)|\s{64}(?!\S)|\s{32}(?!\S)|\s{16}(?!\S)"
    r"|\s{8}(?!\S)|\s{4}(?!\S)|\s{1,2}(?!\S)|\s{1}"
)
BAILING = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|"
    r"\s*[\r\n]|\s+(?!\S)|\s+"
)


def kept_by_llama_cpp(start: str) -> str:
    """A pattern that is too long to spell here, or whose characters an editor would change."""
    library = (llama_cpp.prefix() / "lib/libllama.so").read_bytes()
    at = library.index(start.encode())
    return library[at : library.index(b"\0", at)].decode()


def deepseek(digits) -> list:
    kept = map(kept_by_llama_cpp, (r"\s?[A-Za-z", r"\s?[!-/:-~"))
    return ["[\r\n]", *kept, r"\s+$", "[一-龥ࠀ-一가-\ud7ff]+", digits]


PATTERNS = {
    "gpt-2": lambda: [ByteLevel(False)],
    "smollm": lambda: [Digits(True), ByteLevel(False)],
    "llama-bpe": lambda: [LLAMA3_WORDS],
    "dbrx": lambda: [Split(Regex(LLAMA3_WORDS), "removed", invert=True)],
    "dbrx/chatglm": lambda: [LLAMA3_WORDS.replace(ENDINGS, SPELLED_ENDINGS)],
    "qwen2": lambda: [QWEN2_WORDS],
    "qwen35": lambda: [QWEN35_WORDS],
    "tekken": lambda: [NEMO_WORDS],
    "gpt-4o": lambda: [GPT4O],
    "tiny_aya": lambda: [r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O],
    "kimi-k2": lambda: [KIMI],
    "youtu": lambda: [kept_by_llama_cpp("[가-힣"), GPT4O.replace("{1,3}", "")],
    "deepseek-llm": lambda: deepseek(Digits(False)),
    "deepseek-coder": lambda: ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", deepseek("")[4], Digits(True)],
    "deepseek-v3": lambda: [r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+", kept_by_llama_cpp('[!"#$%&')],
    "seed-coder": lambda: [SEED],
    "exaone-moe": lambda: [EXAONE_MOE],
    "jais-2": lambda: [JAIS2],
    "bailingmoe": lambda: [BAILING],
    "bloom": lambda: [r" ?[^(\s|[.,!?…。，、।۔،])]+"],
}
