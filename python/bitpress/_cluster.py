"""One Ray task for each large file of an output. Each makes the plan again, and checks it."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from urllib.parse import urlsplit

import ray

from bitpress._errors import Error, UsageError

RETRIES = 5  # for a worker that dies; an error of the work itself would only come again
MOST_CORES = 4

_joined: list[str] = []  # the names of a cluster that join() has chosen


def _knock(address: str) -> None:
    """Ray itself would keep trying a dead address for many minutes."""
    where = urlsplit(address if "://" in address else "//" + address)
    if where.port:
        socket.create_connection((where.hostname, where.port), timeout=10).close()


def join(address: str) -> None:
    if ray.is_initialized():
        if address != "auto" and _joined and address not in _joined:
            raise UsageError(f"this process is in the cluster at {_joined[0]}; call ray.shutdown()")
        return
    try:
        _knock(os.environ.get("RAY_ADDRESS", address) if address == "auto" else address)
        ray.init(address, logging_level="WARNING")
    except (OSError, ValueError) as error:
        raise Error(f"cannot join a Ray cluster at {address}: {error}") from error
    _joined[:] = [ray.get_runtime_context().gcs_address, address]


def _write_file(
    run_task: Callable[[tuple[str, int]], None], folder: str, task: tuple[str, int]
) -> None:
    with contextlib.chdir(folder) if os.path.isdir(folder) else contextlib.nullcontext():
        run_task(task)


def _cores_for_a_task() -> int:
    cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    return int(min([MOST_CORES, *(count for count in cores if count >= 1)]))


def distribute(
    run_task: Callable[[tuple[str, int]], None],
    tasks: list[tuple[str, int]],
    finished: Callable[[int], None],
    stopping: threading.Event,
) -> None:
    write = ray.remote(num_cpus=_cores_for_a_task(), max_retries=RETRIES)(_write_file)
    pending = {write.remote(run_task, os.getcwd(), task): index for index, task in enumerate(tasks)}
    try:
        while pending:
            if stopping.is_set():
                raise CancelledError
            for ready in ray.wait(list(pending), timeout=0.1)[0]:
                ray.get(ready)
                finished(pending.pop(ready))
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), Error):
            raise cause from None
        raise Error(f"a task failed; the same command goes on from here. {error}") from error
    finally:
        # No task may write once the driver has given up its lock.
        for task in pending:
            ray.cancel(task, force=True)
        ray.wait(list(pending), num_returns=len(pending), timeout=30)
