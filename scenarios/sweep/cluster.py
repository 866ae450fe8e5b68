"""Runs jobs on Dask. Only this module needs the `cluster` extra."""

import gc
import logging
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client, LocalCluster, as_completed
from distributed.utils import silence_logging_cmgr

from ...common.errors import InputError, excerpt
from ...reports.sweep_table import Figures
from .jobs import Job, Parcel, build, passing_failure, run_job

_CONNECT_TIMEOUT_S = 10
_SILENT = logging.CRITICAL + 1  # Dask logs tracebacks for what we report in a line


class DaskWorkers:
    """Those of `scheduler`, or else `count` processes of our own. `stack` lets go of them."""

    def __init__(self, stack: ExitStack, count: int, scheduler: str | None) -> None:
        self._client = _connect(stack, scheduler) if scheduler else _start(stack, count)
        self._expected_build = build() if scheduler else None
        self._shipped: dict[Parcel, Any] = {}

    @property
    def count(self) -> int:
        return len(self._client.nthreads())

    def run(self, work: Sequence[tuple[Job, Parcel]]) -> Iterator[tuple[Job, Figures]]:
        """In the order in which they finish."""
        client, jobs = self._client, {}
        for job, parcel in work:
            if parcel not in self._shipped:
                # Unlike scattered data, a task's result survives the death of its worker.
                self._shipped[parcel] = client.submit(_deliver, parcel, pure=False)
            arguments = job, self._shipped[parcel], self._expected_build
            jobs[client.submit(run_job, *arguments, pure=False)] = job
        for future in as_completed(jobs, loop=client.loop):
            try:
                figures = future.result()
            except CancelledError:
                raise InputError(
                    "the Dask scheduler has gone; run again, and --out keeps what had finished"
                ) from None
            except Exception as error:
                figures = passing_failure(
                    f"the cluster lost this point: {type(error).__name__} {excerpt(error, 200)}"
                )
            yield jobs[future], figures


def _deliver(parcel: Parcel) -> Parcel:
    return parcel


def _start(stack: ExitStack, count: int) -> Any:
    # The scheduler serves HTTP even without a dashboard: give it no routes and a loopback port.
    settings = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "temporary-directory": stack.enter_context(TemporaryDirectory(prefix="hlosim-")),
    }
    stack.enter_context(dask.config.set(settings))
    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,  # a worker that Dask pauses would keep its program, and never resume
        silence_logs=_SILENT,
    )
    client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    client.run(_prepare_worker, gc.get_threshold())
    return client


def _prepare_worker(gc_thresholds: tuple[int, int, int]) -> None:
    gc.set_threshold(*gc_thresholds)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for us, and we then stop them


def _connect(stack: ExitStack, address: str) -> Any:
    stack.enter_context(silence_logging_cmgr(_SILENT))
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"no Dask scheduler answers at {excerpt(address)} ({excerpt(error, 120)}); "
            "give the address that it printed, such as tcp://HOST:8786"
        ) from None
    return stack.enter_context(client)
