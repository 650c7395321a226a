"""Jobs as files in the store, so that they outlive the service and several services can share them.

jobs/ID/request.json    what was asked; written last, and never changed
jobs/ID/upload/NAME     removed when the job ends
jobs/ID/attempts/N      created by the one service that runs attempt N, which renews it while it lives
jobs/ID/progress.json
jobs/ID/result.zarr
jobs/ID/outcome.json    created once: of finishing and cancelling, the first wins
"""

from __future__ import annotations

import json
import re
import secrets
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cellfrac.deconv.result import Result
from cellfrac.deconv.result_files import read_result, write_result
from cellfrac.errors import CellfracError, NotFoundError
from cellfrac.service.schemas import Choices, Job, MadeBy
from cellfrac.service.settings import Settings
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.store import Store

FORMAT_VERSION = 1
JOB_ID = "^[0-9a-f]{44}$"
MOST_CRASHES = 3
LONGEST_WRITE_SECONDS = 3600


class QueueFullError(CellfracError):
    """The service holds as many jobs or results as it may."""


class JobStateError(CellfracError):
    """The job is not in a state that allows what was asked."""


def _created(job: str) -> float:
    return int(job[:12], 16) / 1000


class Jobs:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self._ended: dict[str, float] = {}  # saves reading every old outcome at each look at the queue
        self._admission = threading.Lock()

    def submit(self, upload: Path, choices: Choices) -> str:
        with self._admission:
            if len(self.unfinished()) >= self.settings.queued_jobs:
                raise QueueFullError(f"The queue holds its limit of {self.settings.queued_jobs} jobs. Try again later.")
            job = self._new_id()
            self.store.write_json(f"jobs/{job}/progress.json", {})
        try:
            self.store.fs.makedirs(self.store.url(f"jobs/{job}/upload"), exist_ok=True)
            self.store.fs.put_file(str(upload), self.upload_url(job, upload.name))
            self._write_request(job, upload.name, choices)
        except BaseException:
            self.store.remove(f"jobs/{job}")
            raise
        return job

    def keep(self, result: Result, name: str, choices: Choices, made_by: MadeBy) -> str:
        """Store an immediate answer as a job that is done."""
        job = self._new_id()
        self.end(job, "done", made_by=made_by)
        write_result(result, self.result_url(job))
        self._write_request(job, name, choices)
        return job

    def _new_id(self) -> str:
        if len(self._ids()) >= self.settings.kept_results:
            raise QueueFullError(f"The service holds its limit of {self.settings.kept_results} results. Delete some.")
        # Ids sort by age, and cannot be guessed.
        return f"{int(time.time() * 1000):012x}{secrets.token_hex(16)}"

    def _write_request(self, job: str, name: str, choices: Choices) -> None:
        request = {"cellfrac": stamp("job", FORMAT_VERSION), "file": name, "choices": choices.model_dump()}
        self.store.write_json(f"jobs/{job}/request.json", request)

    def _ids(self) -> list[str]:
        return [name for name in self.store.names("jobs") if re.match(JOB_ID, name)]

    def _read(self, job: str, name: str) -> Any:
        try:
            return self.store.read_json(f"jobs/{job}/{name}")
        except FileNotFoundError:
            return None

    def request(self, job: str) -> tuple[str, Choices]:
        """The upload's name, and the choices made for it."""
        request = self._read(job, "request.json")
        if request is None:
            hours = self.settings.keep_seconds / 3600
            raise NotFoundError(f"There is no such job. Results are kept for {hours:g} hours.")
        check_stamp(request["cellfrac"], "job", FORMAT_VERSION, job)
        return request["file"], Choices(**request["choices"])

    def upload_url(self, job: str, name: str) -> str:
        return self.store.url(f"jobs/{job}/upload/{name}")

    def result_url(self, job: str) -> str:
        return self.store.url(f"jobs/{job}/result.zarr")

    def has_ended(self, job: str) -> bool:
        if job not in self._ended and (outcome := self._read(job, "outcome.json")):
            self._ended[job] = outcome["ended"]
        return job in self._ended

    def unfinished(self) -> list[str]:
        """Oldest first."""
        return [job for job in self._ids() if not self.has_ended(job)]

    def status(self, job: str) -> Job:
        name, _ = self.request(job)
        facts = self._read(job, "outcome.json")
        if facts is not None:
            facts["expires"] = datetime.fromtimestamp(facts["ended"] + self.settings.keep_seconds, UTC)
        elif self._is_held(self._attempts(job)):
            facts = {"state": "running", "progress": self._read(job, "progress.json") or None}
        else:
            facts = {"state": "queued"}
        return Job(id=job, file=name, created=datetime.fromtimestamp(_created(job), UTC), **facts)

    def result(self, job: str) -> tuple[Result, MadeBy]:
        status = self.status(job)
        if status.made_by is None:
            raise JobStateError(f"The job has no result: its state is {status.state}.")
        return read_result(self.result_url(job)), status.made_by

    def end(self, job: str, state: str, *, error: str | None = None, made_by: MadeBy | None = None) -> bool:
        """False if the job had already ended."""
        outcome = {"state": state, "ended": time.time(), "error": error, "made_by": made_by and made_by.model_dump()}
        return self.store.create_bytes(f"jobs/{job}/outcome.json", json.dumps(outcome).encode())

    def cancel(self, job: str) -> Job:
        self.request(job)
        if self.end(job, "cancelled") and not self._is_held(self._attempts(job)):
            self.tidy(job)
        status = self.status(job)
        if status.state != "cancelled":
            raise JobStateError(f"The job cannot be cancelled: its state is {status.state}.")
        return status

    def delete(self, job: str) -> None:
        self.request(job)
        if not self.has_ended(job):
            raise JobStateError("The job has not ended. Cancel it first.")
        self.store.remove(f"jobs/{job}/request.json")
        self.store.remove(f"jobs/{job}")

    def tidy(self, job: str) -> None:
        """Drop all that an ended job no longer needs, its upload above all."""
        done = (self._read(job, "outcome.json") or {}).get("state") == "done"
        needed = {"request.json", "outcome.json", *(["result.zarr"] if done else [])}
        for name in set(self.store.names(f"jobs/{job}")) - needed:
            self.store.remove(f"jobs/{job}/{name}")

    def expire(self) -> None:
        now, present = time.time(), self._ids()
        for job in present:
            if self.has_ended(job):
                stale = now - self._ended[job] > self.settings.keep_seconds
            else:
                stale = now - _created(job) > LONGEST_WRITE_SECONDS and self._read(job, "request.json") is None
            if stale:
                self.store.remove(f"jobs/{job}")
        for job in set(self._ended.copy()).difference(self._ids()):
            del self._ended[job]

    def _attempts(self, job: str) -> list[dict[str, Any]]:
        attempts = (self._read(job, f"attempts/{name}") for name in self.store.names(f"jobs/{job}/attempts"))
        return [attempt for attempt in attempts if attempt]

    def _is_held(self, attempts: list[dict[str, Any]]) -> bool:
        if not attempts or attempts[-1]["state"] != "running":
            return False
        return time.time() - attempts[-1]["seen"] < self.settings.silence_seconds

    def claim(self) -> tuple[str, int] | None:
        """The oldest job that nobody runs, and the number of this attempt at it."""
        for job in self.unfinished():
            attempts = self._attempts(job)
            if self._is_held(attempts) or not self.store.exists(f"jobs/{job}/request.json"):
                continue
            if sum(attempt["state"] != "paused" for attempt in attempts) >= MOST_CRASHES:
                error = f"The job stopped unexpectedly {MOST_CRASHES} times. The service's log may tell why."
                self.end(job, "failed", error=error)
                self.tidy(job)
            elif self.store.create_bytes(*_attempt(job, len(attempts), "running")):
                return job, len(attempts)
        return None

    def mark(self, job: str, attempt: int, state: str) -> None:
        """`state` is running, paused (by a service that stops in order) or crashed."""
        self.store.write_bytes(*_attempt(job, attempt, state))

    def is_mine(self, job: str, attempt: int) -> bool:
        """Whether this attempt is still wanted: the job is there, has not ended and has not been taken over."""
        return not self.has_ended(job) and len(self.store.names(f"jobs/{job}/attempts")) == attempt + 1


def _attempt(job: str, number: int, state: str) -> tuple[str, bytes]:
    return f"jobs/{job}/attempts/{number:06}", json.dumps({"state": state, "seen": time.time()}).encode()
