"""Fixtures for the end-to-end tests, which know bitpress only by its command line."""

import functools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    "autoround_reference", "checkpoints", "command_line", "frozen_calls", "torch_checkpoints"
)

import synthetic  # noqa: E402
from command_line import Bitpress  # noqa: E402
from frozen_files import lay_out  # noqa: E402
from real_models import SMOLLM2, download, missing  # noqa: E402

ROOT = Path(__file__).resolve().parents[2]
HUB_MODELS = [SMOLLM2, "distilbert/distilgpt2"]


@pytest.fixture(scope="session")
def binary() -> Path:
    path = Path(os.environ.get("BITPRESS", ROOT / "build" / "bin" / "bitpress")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} does not exist: run `make`, or set BITPRESS", pytrace=False)
    return path


@pytest.fixture(scope="session")
def bitpress(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Bitpress:
    """bitpress cut off from the hub, and from the user's cache and token."""
    hub_settings = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hub_settings)}
    home = tmp_path_factory.mktemp("hub-home")
    return Bitpress(binary, env).with_env(
        HF_HOME=str(home), HF_HUB_OFFLINE="1", XDG_CACHE_HOME=str(home)
    )


@pytest.fixture(scope="session")
def online_bitpress(binary: Path) -> Bitpress:
    """bitpress with the user's hub settings, for `hub_model`."""
    return Bitpress(binary, dict(os.environ))


@pytest.fixture(scope="session")
def shared() -> Path:
    """The public test data: golden checkpoints, manifests and text."""
    folder = ROOT.parent / "shared"
    if not (folder / "golden").is_dir():
        missing(f"the shared test data is not in {folder}")
    return folder


@pytest.fixture(scope="session", params=HUB_MODELS, ids=lambda name: name.split("/")[1])
def hub_model(request: pytest.FixtureRequest) -> str:
    """The id of each real model that the hub, or its cache, serves."""
    download(request.param, "config.json")
    return request.param


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """Gives the folder of one of `MODELS` or `RUNNABLE`, which the test must not change."""
    from runnable import RUNNABLE
    from tiny_models import MODELS

    models = RUNNABLE | MODELS
    return functools.cache(lambda name: models[name].save(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def frozen(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """What releases wrote, beside its sources. The test must not change them."""
    return lay_out(tmp_path_factory.mktemp("frozen"))


@pytest.fixture
def llama(tmp_path: Path) -> Path:
    """A two-layer Llama of hidden size 128, which the test may change."""
    return synthetic.write_checkpoint(tmp_path / "llama", synthetic.llama())


@pytest.fixture
def sharded_llama(tmp_path: Path) -> Path:
    """The same weights as `llama`, in several shards."""
    return synthetic.write_checkpoint(tmp_path / "sharded", synthetic.llama(), shard_bytes=250_000)


@pytest.fixture
def quantized(bitpress: Bitpress, llama: Path, tmp_path: Path) -> Path:
    """`llama`, quantized with the defaults."""
    bitpress.quantize(llama, tmp_path / "quantized")
    return tmp_path / "quantized"


@pytest.fixture
def decode(bitpress: Bitpress, tmp_path: Path) -> Callable[..., dict]:
    """Gives a checkpoint's weights as torch tensors, from `dequantize` to f32 or with `flags`."""
    from torch_checkpoints import load_tensors

    def decode(folder: Path, flags: tuple[str, ...] = ("--dtype", "f32")) -> dict:
        bitpress.dequantize(folder, tmp_path / "decoded", "--overwrite", *flags)
        return load_tensors(tmp_path / "decoded")

    return decode


@pytest.fixture
def out(tmp_path: Path) -> Iterator[Path]:
    """A path for the output. It is removed afterwards, as some outputs are large."""
    yield tmp_path / "out"
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
