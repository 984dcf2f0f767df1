"""A speech, a seq2seq and an image-text model still answer after compression."""

import pytest
import torch
import transformers
from real_models import download
from torch_checkpoints import load_model

FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)


@pytest.fixture(params=["auto-round", "compressed-tensors"])
def compress(request, bitpress, out):
    def compress(source, auto_class, *flags):
        summary = bitpress.quantize(source, out, "--format", request.param, *flags)
        assert summary["compressed_tensors"] > 0 and summary["runtimes"][0]["loads"]
        # auto-round turns a request for f32 into f16, but its CPU layers run in f32 once widened.
        dtype = torch.float16 if request.param == "auto-round" else torch.float32
        model = torch.nn.Module.float(load_model(out, dtype, auto_class))
        return model, transformers.AutoTokenizer.from_pretrained(out)

    return compress


def test_whisper_hears_what_its_source_does(compress):
    source = download("openai/whisper-tiny", *FILES)
    auto_class = transformers.AutoModelForSpeechSeq2Seq
    model, tokenizer = compress(source, auto_class, "--bits", 8)
    silence = transformers.WhisperFeatureExtractor()(
        torch.zeros(16000).numpy(), sampling_rate=16000, return_tensors="pt"
    )
    heard, expected = (
        tokenizer.decode(each.generate(**silence, language="en", max_new_tokens=8)[0])
        for each in (model, auto_class.from_pretrained(source))
    )
    assert heard == expected and heard.strip()


def test_flan_t5_translates(compress):
    source = download("google/flan-t5-small", *FILES)
    model, tokenizer = compress(source, transformers.AutoModelForSeq2SeqLM, "--bits", 8)
    prompt = tokenizer("translate English to German: The house is big.", return_tensors="pt")
    assert "Haus" in tokenizer.decode(model.generate(**prompt, max_new_tokens=10)[0])


def test_smolvlm_names_the_colour_of_an_image(compress):
    source = download("HuggingFaceTB/SmolVLM-256M-Instruct", *FILES)
    model, tokenizer = compress(source, transformers.AutoModelForImageTextToText, "--bits", 8)
    image = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>"
    text = f"<|im_start|>User:{image}What color is this? One word.<end_of_utterance>\nAssistant:"
    prompt = tokenizer(text, return_tensors="pt")
    red = torch.tensor([1.0, -1, -1]).reshape(1, 1, 3, 1, 1).repeat(1, 1, 1, 512, 512)
    answer = model.generate(**prompt, pixel_values=red, max_new_tokens=2)
    assert "red" in tokenizer.decode(answer[0, prompt.input_ids.shape[1] :]).lower()
