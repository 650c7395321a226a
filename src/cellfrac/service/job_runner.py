"""Takes jobs from the queue one at a time, and runs each in a process of its own."""

from __future__ import annotations

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict

from cellfrac.service.jobs import Jobs

logger = logging.getLogger(__name__)

LOOK_SECONDS = 2.0
WATCH_SECONDS = 0.5
EXPIRY_SECONDS = 60.0
EXIT_SECONDS = 20.0


class JobRunner(threading.Thread):
    def __init__(self, jobs: Jobs) -> None:
        super().__init__(name="cellfrac-jobs", daemon=True)
        self.jobs = jobs
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._next_expiry = 0.0

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """A running job goes back to the queue, and later resumes from its finished chunks."""
        self._stopping.set()
        self.wake()
        self.join()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                self._expire()
                if claimed := self.jobs.claim():
                    self._attend(*claimed)
                    continue
            except Exception:
                # A store that is away for a moment must not end all later jobs.
                logger.exception("The job queue could not be served.")
            self._woken.wait(LOOK_SECONDS)

    def _expire(self) -> None:
        if time.monotonic() >= self._next_expiry:
            self._next_expiry = time.monotonic() + min(EXPIRY_SECONDS, self.jobs.settings.keep_seconds)
            self.jobs.expire()

    def _attend(self, job: str, attempt: int) -> None:
        words = [self.jobs.store.root, job, json.dumps(asdict(self.jobs.settings) | {"token": None})]
        with (
            tempfile.TemporaryDirectory(prefix="cellfrac-job-") as scratch,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "cellfrac.service.job_process", *words],
                stdin=subprocess.PIPE,
                env={**os.environ, "TMPDIR": scratch},
                start_new_session=True,
            ) as process,
        ):
            try:
                self._watch(process, job, attempt)
            finally:
                # The whole group, for the job's private Prefect server. Finished chunks are already safe.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if self.jobs.has_ended(job):
            self.jobs.tidy(job)
        elif self.jobs.is_mine(job, attempt):
            self.jobs.mark(job, attempt, "paused" if self._stopping.is_set() else "crashed")

    def _watch(self, process: subprocess.Popen[bytes], job: str, attempt: int) -> None:
        renewed = time.monotonic()
        while process.poll() is None and not self._stopping.wait(WATCH_SECONDS) and self.jobs.is_mine(job, attempt):
            if time.monotonic() - renewed > self.jobs.settings.silence_seconds / 6:
                self.jobs.mark(job, attempt, "running")
                renewed = time.monotonic()
                self._expire()
        if process.poll() is None:
            # SIGTERM first, which lets the flow tell Prefect that it ends.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_SECONDS)
