"""Requests to one RESTCONF server, and its errors as ours."""

import base64
import json
import ssl
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from nfp_analyzer.errors import InputError, Origin

_JSON = "application/yang-data+json"
_LONGEST_CAUSE = 1000
_FINAL = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


class Refused(InputError):
    """The request itself is at fault, and would be refused again."""


class Stale(Refused):
    """The stored chain has a later `sequence`."""


class Missing(Refused):
    """There is no such data."""


class Unreachable(InputError):
    """No usable answer came. A write may or may not have been made."""


class Late(Unreachable):
    """The request may yet be carried out."""


class Busy(Unreachable):
    """Nothing was written. The same request may soon succeed."""


@dataclass(frozen=True)
class Restconf:
    """Any thread may use it. TLS is always verified, and only loopback may go without."""

    url: str
    username: str
    password: str = field(repr=False)
    ca_file: str = ""
    """In place of the system's authorities."""
    timeout: float = 30

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            plain = parts.port != 0 and not (parts.username or parts.query or parts.fragment)
        except ValueError:
            plain = False
        if not (plain and parts.scheme in ("http", "https") and parts.hostname):
            raise InputError("OpenDaylight's URL looks like https://HOST:8181, with no password")
        if parts.scheme == "http" and not _is_loopback(self.host):
            raise InputError(f"{self.url} would send the password in the clear; use https")
        if parts.scheme == "https":
            _context(self.ca_file)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def call(self, rpc: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its output. `rpc` is MODULE:NAME."""
        answer = self.request("POST", f"operations/{rpc}", {"input": given})
        output: dict[str, Any] = next(iter(answer.values()), {})
        return output

    def patch(self, path: str, edits: Sequence[Mapping[str, Any]]) -> None:
        """A YANG Patch, which is one transaction."""
        body = {"ietf-yang-patch:yang-patch": {"patch-id": "sfc-nfp", "edit": edits}}
        self.request("PATCH", path, body, "application/yang-patch+json")

    def request(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, kind: str = _JSON
    ) -> dict[str, Any]:
        """`path` is under /rests."""
        login = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Accept": _JSON, "Content-Type": kind}
        place = f"{urlsplit(self.url).path.rstrip('/')}/rests/{path}"
        try:
            with closing(self.connect()) as connection:
                connection.request(method, place, json.dumps(body) if body else None, headers)
                response = connection.getresponse()
                text = response.read()
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise self._error(response.status, text)
            answer: dict[str, Any] = json.loads(text or "{}")
        except (OSError, HTTPException, ValueError) as error:
            why = getattr(error, "verify_message", None) or getattr(error, "strerror", None)
            failure = Late if isinstance(error, TimeoutError) else Unreachable
            raise failure(f"cannot reach OpenDaylight at {self.url}: {why or error}") from None
        return answer

    def connect(self) -> HTTPConnection:
        parts = urlsplit(self.url)
        if parts.scheme == "https":
            connection: HTTPConnection = HTTPSConnection(
                parts.netloc, timeout=self.timeout, context=_context(self.ca_file)
            )
        else:
            connection = HTTPConnection(parts.netloc, timeout=self.timeout)
        connection.connect()
        return connection

    def _error(self, status: int, text: bytes) -> InputError:
        if status == HTTPStatus.UNAUTHORIZED:
            return Unreachable(f"{self.url} refuses the user {self.username} with this password")
        tag, cause = "", f"HTTP status {status}"
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            [errors] = json.loads(text).values()
            first = errors.get("errors", errors)["error"][0]
            tag, cause = first["error-tag"], first.get("error-message") or cause
            if (more := first.get("error-info")) and tag not in ("in-use", "resource-denied"):
                cause = cause if tag == "invalid-value" or more in cause else f"{cause}: {more}"
        cause = cause[:_LONGEST_CAUSE]
        if kind := {"resource-denied": Stale, "data-missing": Missing, "in-use": Busy}.get(tag):
            return kind(cause)
        if status in _FINAL:
            return Refused(cause)
        return Unreachable(f"OpenDaylight at {self.url} has failed: {cause}")


def bracketed(host: str) -> str:
    """As it stands before a port."""
    return f"[{host}]" if ":" in host else host


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


@cache
def _context(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", Origin(ca_file)) from None
