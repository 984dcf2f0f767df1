"""What Python adds to the program: chat templates, Ray, and pip's copies of NVIDIA's libraries."""

import os
import threading
from collections.abc import Callable
from importlib import util
from pathlib import Path

from bitpress._errors import Error


class Host:
    """The extension calls these methods, from any thread."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.stopping = threading.Event()
        self._templates: dict[Path, Callable[[str], str]] = {}
        if "devices" in words or any("cuda" in word for word in words):
            _offer_cuda_libraries()

    def encoded_words(self) -> list[bytes]:
        return [os.fsencode(word) for word in self.words]

    def render_chat(self, folder: Path, record: str) -> str:
        from bitpress._chat import ChatTemplate

        if folder not in self._templates:
            self._templates[folder] = ChatTemplate(folder).render
        return self._templates[folder](record)

    def join_cluster(self, address: str) -> None:
        if util.find_spec("ray") is None:
            raise Error("a cluster needs Ray; install bitpress with its extra, [ray]")
        from bitpress import _cluster

        _cluster.join(address)

    def distribute(self, tasks: list[tuple[str, int]], finished: Callable[[int], None]) -> None:
        from bitpress import _cluster

        _cluster.distribute(self.words, tasks, finished, self.stopping)


def _offer_cuda_libraries() -> None:
    spec = util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    folders = [str(folder) for root in roots or () for folder in Path(root).glob("*/lib")]
    os.environ.setdefault("BITPRESS_CUDA_PATH", ":".join(folders))
