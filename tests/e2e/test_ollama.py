"""Ollama imports a GGUF file of ours, and chats through the template in it."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass

import llama_cpp
import pytest
from real_models import SMOLLM2, download

FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


@dataclass
class Server:
    env: dict[str, str]

    def ask(self, path: str, **request) -> dict:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.env['OLLAMA_HOST']}/api/{path}"
        with direct.open(url, json.dumps(request).encode() if request else None, 120) as answer:
            return json.load(answer)


@pytest.fixture
def ollama(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OLLAMA_HOST": host}
    server = Server(env | {"OLLAMA_MODELS": str(tmp_path / "models"), "OLLAMA_NO_CLOUD": "1"})
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(
            [llama_cpp.ollama(), "serve"], env=server.env, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                server.ask("version")
                break
            except OSError:
                is_starting = process.poll() is None and time.monotonic() < deadline
                assert is_starting, (tmp_path / "log").read_text()
                time.sleep(0.1)
        yield server
    finally:
        process.terminate()  # on which it ends its runners
        process.wait(60)


def test_ollama_imports_smollm2_and_chats(bitpress, ollama, tmp_path):
    from transformers import AutoTokenizer

    source = download(SMOLLM2, *FILES)
    bitpress.quantize(source, tmp_path / "smol.gguf", "--scheme", "Q4_K_M")
    (tmp_path / "Modelfile").write_text("FROM ./smol.gguf\n")
    create = [llama_cpp.ollama(), "create", "smol"]
    done = subprocess.run(create, cwd=tmp_path, env=ollama.env, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr

    messages = [
        {"role": "system", "content": "Answer in one word."},
        {"role": "user", "content": "What is the capital of Italy?"},
        {"role": "assistant", "content": "Rome."},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    options = {"temperature": 0, "num_predict": 200, "num_ctx": 512, "num_thread": 1}
    answer = ollama.ask("chat", model="smol", messages=messages, stream=False, options=options)
    assert "Paris" in answer["message"]["content"] and answer["done_reason"] == "stop"
    tokenizer = AutoTokenizer.from_pretrained(source)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert answer["prompt_eval_count"] == len(tokenizer.encode(prompt))
