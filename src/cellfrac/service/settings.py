"""What the operator of the service chooses."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass, field

from cellfrac.errors import InputError

MEGABYTE = 1_000_000
SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Settings:
    token: str | None = field(default=None, repr=False)
    scheduler: str | None = None
    prefect_url: str | None = None
    upload_bytes: int = 2000 * MEGABYTE
    # Unpacked. A text table of this size holds about a hundred samples.
    immediate_bytes: int = 16 * MEGABYTE
    queued_jobs: int = 20
    kept_results: int = 2000
    keep_seconds: float = 24 * 3600
    requests_at_once: int = 100
    # A job whose service has been silent for this long passes to another, or to the same one after a crash.
    silence_seconds: float = 30

    def __post_init__(self) -> None:
        token = self.token
        if token is not None and (len(token) < SHORTEST_TOKEN or not all("!" <= letter <= "~" for letter in token)):
            raise InputError(
                f"A token is at least {SHORTEST_TOKEN} letters, digits or punctuation marks, with no spaces. "
                "`openssl rand -hex 24` makes one."
            )

    @property
    def unpacked_bytes(self) -> int:
        return 5 * self.upload_bytes


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_address(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise InputError(
            f"Other machines could reach {host or 'every address'}, so the service needs a token there. "
            "Set CELLFRAC_TOKEN or give --token-file."
        )
