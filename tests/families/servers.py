"""Which model types vLLM and SGLang have, read from their source without running it."""

import ast
import re
from pathlib import Path

from tiny_configs import TASKS
from transformers.models.auto import modeling_auto

VLLM_TABLES = ("_TEXT_GENERATION_MODELS", "_EMBEDDING_MODELS", "_MULTIMODAL_MODELS")


def types_of(architectures: set[str]) -> set[str]:
    types = set()
    for task in ("MODEL", *(f"MODEL_FOR_{task}" for task in TASKS)):
        for model_type, classes in getattr(modeling_auto, f"{task}_MAPPING_NAMES").items():
            if architectures.intersection([classes] if isinstance(classes, str) else classes):
                types.add(model_type)
    return types


def takes_quantized_layers(module: Path) -> bool:
    """Whether the module, or the package, hands the manifest on to its layers or its decoder."""
    files = module.rglob("*.py") if module.is_dir() else [module.with_suffix(".py")]
    pattern = re.compile("quant_config|init_vllm_registered_model|import Llama")
    return any(file.exists() and pattern.search(file.read_text()) for file in files)


def in_vllm(package: Path) -> set[str]:
    models = package / "model_executor" / "models"
    architectures = set()
    for node in ast.parse((models / "registry.py").read_text()).body:
        if not isinstance(node, ast.Assign) or ast.unparse(node.targets[0]) not in VLLM_TABLES:
            continue
        for key, value in zip(node.value.keys, node.value.values, strict=True):
            if key is None:
                continue
            name = ast.literal_eval(value)[0]
            module = package.parent / name.replace(".", "/") if "." in name else models / name
            if takes_quantized_layers(module):
                architectures.add(key.value)
    return types_of(architectures)


def in_sglang(package: Path) -> set[str]:
    architectures = set()
    for file in (package / "srt" / "models").glob("*.py"):
        entry = re.search(r"^EntryClass = (\[[^\]]*\]|\w+)", file.read_text(), re.MULTILINE)
        if entry and takes_quantized_layers(file):
            architectures.update(re.findall(r"\w+", entry[1]))
    return types_of(architectures)
