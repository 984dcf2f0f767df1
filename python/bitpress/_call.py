"""Runs one command on its own thread, so that the caller's can show progress and be stopped."""

import json
import os
import queue
import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any

from bitpress import _core
from bitpress._errors import BitpressWarning
from bitpress._host import Host
from bitpress._keywords import Value, as_value
from bitpress.results import Progress


class Call(Host):
    def __init__(self, command: str, options: dict[str, Value]) -> None:
        super().__init__((command, options))
        self._command, self._options = command, options
        self._events: queue.SimpleQueue[Progress | str | None] = queue.SimpleQueue()

    def on_progress(self, *fields: Any) -> None:
        if self.stopping.is_set():
            raise CancelledError
        progress = Progress(*fields)
        if progress.total > 0:
            self._events.put(progress)

    def on_warning(self, message: str) -> None:
        self._events.put(message)

    def run(self, show: Callable[[Progress], None] | None) -> Any:
        result: Future[str] = Future()

        def work() -> None:
            try:
                result.set_result(_core.call(self._command, self._options, self, None))
            except BaseException as error:
                result.set_exception(error)
            self._events.put(None)

        worker = threading.Thread(target=work, name="bitpress")
        worker.start()
        try:
            while (event := self._next_event()) is not None:
                if isinstance(event, Progress):
                    if show:
                        show(event)
                else:
                    warnings.warn(event, BitpressWarning, stacklevel=4)
        finally:
            self.stopping.set()
            worker.join()
        return json.loads(result.result())

    def _next_event(self) -> Progress | str | None:
        while True:  # a signal that another thread takes does not end a wait
            try:
                return self._events.get(timeout=0.1)
            except queue.Empty:
                pass


class Bars:
    """In a terminal or a notebook: a bar for each stage, or one for a run that uses data."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._shown: str | None = None
        self._is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())

    def show(self, progress: Progress) -> None:
        if not self._is_watched:
            return
        is_whole = progress.peak_bytes > 0
        shown = "" if is_whole else progress.stage
        if shown != self._shown:
            self.close()
            self._bar, self._shown = self._open(progress, is_whole), shown
        if is_whole:
            left = self._bar.format_interval(progress.seconds_left)
            memory = f"{progress.peak_bytes / 1e9:.1f} GB"
            self._bar.set_description_str(f"{left} left, in {memory}: {progress.stage}", False)
        self._bar.update((progress.share if is_whole else progress.done) - self._bar.n)

    @staticmethod
    def _open(progress: Progress, is_whole: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):  # of a notebook without widgets
            from tqdm.auto import tqdm

        if is_whole:
            return tqdm(total=1, bar_format="{percentage:3.0f}%|{bar}| {desc}")
        in_bytes = progress.unit == "bytes"
        return tqdm(
            desc=progress.stage,
            total=progress.total,
            initial=progress.done,
            unit="B" if in_bytes else f" {progress.unit}",
            unit_scale=in_bytes,
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def call(command: str, model: str | os.PathLike[str], keywords: Mapping[str, Any]) -> Any:
    """Gives the command's JSON result."""
    flags = dict(keywords)
    quiet, on_progress = flags.pop("quiet", False), flags.pop("on_progress", None)
    options = {name: as_value(name, value) for name, value in flags.items() if value is not None}
    job = Call(command, options | {"model": os.fsencode(model)})
    if flags.get("ray"):
        job.join_cluster(flags["ray"])  # on this thread, where Ctrl-C reaches it
    bars = Bars()
    try:
        return job.run(on_progress or (None if quiet else bars.show))
    finally:
        bars.close()
