"""Takes a tiny random model of one type through bitpress, and back into transformers."""

import atexit
import functools
import gc
import importlib
import json
import os
import pickle
import shutil
import signal
import subprocess
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from tiny_configs import model_types, tiny_config, type_of
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

FORMATS = ("auto-round", "compressed-tensors")
COLUMNS = (*FORMATS, "dequantized")
TOKENS = torch.arange(3, 27)[None]
MOST_WEIGHTS = 30_000_000
SECONDS = 60
# Of the logits' spread. Rounding to 8 bits stays below it, and one wrong layer goes above.
TOLERANCE = 0.08


@dataclass
class Outcome:
    claim: dict  # the summary's entry for transformers; empty if bitpress refused
    fault: str  # empty if the model loaded, and computed what its source does

    @property
    def is_declined_by_rule(self) -> bool:
        return not self.claim or (not self.claim["loads"] and self.claim["basis"] == "source")


class TrialError(Exception):
    pass


@functools.cache
def import_loaders() -> None:
    """Once, so that no forked process has to."""
    warnings.simplefilter("ignore")
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # its threads and forks do not mix
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    for module in (
        "transformers.models.llama.modeling_llama",
        "transformers.integrations.compressed_tensors",
        "transformers.processing_utils",
        "compressed_tensors.compressors",
        "auto_round.inference.convert_model",
    ):
        importlib.import_module(module)
    get_checkpoint_conversion_mapping("llama")  # builds the table
    torch.use_deterministic_algorithms(False)  # imports what it needs
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton lists all that it leaks


def describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if "/transformers/" in f.filename), frames[-1])
    message = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {message}, in {frame.name}: {frame.line}"


def forked(function, *arguments, seconds: int = SECONDS):
    """Calls it in a copy of this process, as auto-round's loader changes transformers' tables."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            try:
                result = function(*arguments)
            except Exception as error:
                result = error if isinstance(error, TrialError) else TrialError(describe(error))
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    result = pickle.loads(answer) if answer else TrialError("the process died")
    if isinstance(result, TrialError):
        raise result
    return result


def inputs_for(model) -> dict:
    config, name = model.config, model.main_input_name
    noise = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    if name == "input_values":
        inputs = {name: noise(1, 8000)}
    elif config.model_type == "whisper":
        inputs = {name: noise(1, config.num_mel_bins, 2 * config.max_source_positions)}
    elif name == "input_features":
        encoder = getattr(config, "encoder_config", config)
        keys = ("num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim")
        inputs = {
            name: noise(1, 96, next(getattr(encoder, k) for k in keys if hasattr(encoder, k)))
        }
    else:
        inputs = {"input_ids": TOKENS}
    return inputs | ({"decoder_input_ids": TOKENS} if config.is_encoder_decoder else {})


@torch.no_grad()
def logits_of(model) -> torch.Tensor:
    model = torch.nn.Module.float(model).eval()  # transformers' float() refuses quantized models
    logits = model(**inputs_for(model)).logits.float().flatten(0, -2).clamp(min=-1e4)
    return logits - logits.mean(-1, keepdim=True)


@torch.no_grad()
def encodes(model) -> bool:
    inputs = {name: value for name, value in inputs_for(model).items() if "decoder" not in name}
    try:
        torch.nn.Module.float(model).get_encoder()(**inputs)
    except Exception:
        return False
    return True


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The median over tokens, since rounding may send a few of them to other experts."""
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).nan_to_num(9).median())


@torch.no_grad()
def randomize(model) -> None:
    """Gives each layer outputs nearly as large as its inputs; transformers' own are far smaller."""
    embeddings = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Embedding)}
    for name, weight in model.named_parameters():
        if name.endswith("bias") and "dt_" not in name or id(weight) in embeddings:
            weight.normal_(std=0.1)
        elif weight.ndim == 2 and name.endswith("weight") or weight.ndim == 3 and "expert" in name:
            is_query = name.endswith((".q.weight", "q_proj.weight"))  # T5 does not scale scores
            weight.normal_(std=(0.2 if is_query else 0.7) * weight.shape[-1] ** -0.5)


def load(auto_class, folder: Path, dtype=torch.float32):
    model, info = auto_class.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    faults = [f"{len(keys)} {kind} as {min(keys)}" for kind, keys in info.items() if keys]
    if faults:
        raise TrialError("; ".join(faults))
    return model


def save_source(name: str, auto_class, folder: Path) -> None:
    config = tiny_config(name)
    with torch.device("meta"):
        count = auto_class.from_config(config).num_parameters()
    if count > MOST_WEIGHTS:
        raise TrialError(f"the config still has {count} weights")
    torch.manual_seed(0)
    model = auto_class.from_config(config)
    randomize(model)
    model.to(torch.bfloat16).save_pretrained(folder / "source")
    logits = logits_of(load(auto_class, folder / "source"))
    if not logits.isfinite().all():
        raise TrialError("the source's logits are not finite")
    torch.save(logits, folder / "logits.pt")


def compare(auto_class, folder: Path, column: str) -> None:
    # auto-round turns a request for f32 into f16, but its CPU layers run in f32 once widened.
    dtype = torch.float16 if column == "auto-round" else torch.float32
    torch.use_deterministic_algorithms(True, warn_only=True)  # what a loader leaves unset is NaN
    source = load(auto_class, folder / "source")
    buffers = dict(source.named_buffers())  # some are not stored
    model = load(auto_class, folder / column, dtype)
    for name, buffer in model.named_buffers():
        expected = buffers.get(name, buffer).float()
        if not torch.allclose(buffer.float(), expected, rtol=0.01, atol=1e-3):
            raise TrialError(f"the buffer {name} is not the source's")
    if source.config.is_encoder_decoder and encodes(source) and not encodes(model):
        raise TrialError("the encoder does not run by itself, as generate() needs")
    logits = logits_of(model)
    if (error := distance(logits, torch.load(folder / "logits.pt"))) > TOLERANCE:
        raise TrialError(f"the logits are off by {error:.2f}")


@dataclass
class Trial:
    binary: Path
    model: str  # a model type, or one of its variants
    folder: Path  # keeps the tiny model between runs

    def bitpress(self, *arguments) -> subprocess.CompletedProcess:
        command = [self.binary, *map(str, arguments), "--json", "--threads", "1"]
        return subprocess.run(command, capture_output=True, text=True, timeout=SECONDS)

    def write(self, column: str) -> subprocess.CompletedProcess:
        out = self.folder / column
        shutil.rmtree(out, ignore_errors=True)
        if column == "dequantized":
            return self.bitpress("dequantize", self.folder / FORMATS[0], "-o", out)
        flags = ("--format", column, "--bits", 8, "--method", "rtn")
        return self.bitpress("quantize", self.folder / "source", "-o", out, *flags)

    def outcome(self, auto_class, column: str) -> Outcome:
        done = self.write(column)
        if done.returncode != 0:
            return Outcome({}, done.stderr.strip().splitlines()[-1])
        claim = json.loads(done.stdout)["runtimes"][0]
        try:
            forked(compare, auto_class, self.folder, column)
        except TrialError as error:
            return Outcome(claim, str(error))
        return Outcome(claim, "")

    def outcomes(self) -> dict[str, Outcome]:
        """Raises TrialError if transformers cannot make, save and run the tiny model itself."""
        import_loaders()
        return forked(self.outcomes_here, seconds=4 * SECONDS)

    def prepare(self):
        """Saves the tiny model, unless it is there, and gives the class that loads it."""
        auto_class = getattr(transformers, model_types()[type_of(self.model)])
        auto_class._model_mapping[transformers.CONFIG_MAPPING[type_of(self.model)]]  # imports it
        if not (self.folder / "logits.pt").exists():
            save_source(self.model, auto_class, self.folder)
        return auto_class

    def outcomes_here(self) -> dict[str, Outcome]:
        auto_class = self.prepare()
        return {column: self.outcome(auto_class, column) for column in COLUMNS}

    def runs(self) -> bool:
        """Whether `eval` accepts the tiny model."""
        if not (self.folder / "logits.pt").exists():
            import_loaders()
            forked(self.prepare)
        ids = self.folder / "ids.jsonl"
        ids.write_text(json.dumps({"input_ids": TOKENS[0].tolist()}) + "\n")
        flags = ("--text", ids, "--context", TOKENS.numel())
        return self.bitpress("eval", self.folder / "source", *flags).returncode == 0
