"""What the methods are for, on the first blocks of a real model."""

from checkpoints import read_json, write_json
from real_models import SMOLLM2, download
from torch_checkpoints import load_tensors, save_shards

BLOCKS = 4
VOCABULARY = 8192  # the whole head would take most of the time
DATA = ("--samples", 24, "--context", 128)
METHODS = {"rtn": (), "search": (), "gptq": DATA, "best": (*DATA, "--iters", 16)}


def cut_down(source, folder):
    """The first blocks, and the commonest tokens, which BPE numbers first."""
    tensors = {
        name: tensor[:VOCABULARY] if "embed_tokens" in name else tensor
        for name, tensor in load_tensors(source).items()
        if ".layers." not in name or int(name.split(".")[2]) < BLOCKS
    }
    save_shards(folder, tensors)
    sizes = {"num_hidden_layers": BLOCKS, "vocab_size": VOCABULARY}
    write_json(folder / "config.json", read_json(source / "config.json") | sizes)
    tokenizer = read_json(source / "tokenizer.json")
    bpe = tokenizer["model"]
    bpe["vocab"] = {token: id for token, id in bpe["vocab"].items() if id < VOCABULARY}
    bpe["merges"] = [pair for pair in bpe["merges"] if pair.replace(" ", "") in bpe["vocab"]]
    write_json(folder / "tokenizer.json", tokenizer)
    return folder


def test_each_method_loses_less_than_the_one_before(bitpress, shared, tmp_path, out):
    source = cut_down(download(SMOLLM2), tmp_path / "source")
    calibration = ("--calibration", shared / "text" / "wikitext2-valid.txt")
    text = ("--text", shared / "text" / "wikitext2-test.txt", "--context", 128)
    kl = {}
    for method, settings in METHODS.items():
        data = calibration + settings if settings else ()
        bitpress.quantize(source, out, "--overwrite", "--bits", 3, "--method", method, *data)
        result = bitpress.json("eval", out, "--against", source, *text, "--max-tokens", 4096)
        kl[method] = result["kl_mean"]
    assert kl["rtn"] > kl["search"] > kl["gptq"] > kl["best"] > 0, kl
