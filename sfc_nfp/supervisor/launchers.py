"""Starts and stops instances, through the operator's command or webhook.

A request may be repeated, after a failure or a restart, and may ask to stop what never started.
"""

import json
import re
import threading
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Literal, Protocol
from urllib.parse import urlsplit

from nfp_analyzer.errors import InputError
from sfc_nfp.chain import Scale
from sfc_nfp.supervisor.refresh import execute
from sfc_nfp.switch.launched import Launched

_SIDES = ("ingress", "egress")
_PORT = re.compile(r"\w[\w.-]{0,62}", re.ASCII)
_LONGEST_ANSWER = 1 << 16


@dataclass(frozen=True, slots=True)
class Request:
    action: Literal["start", "stop"]
    bridge: str
    chain: str
    instance: Launched
    outputs: tuple[str, ...] = ()
    """What the ports of its function's further outputs go by."""


class Launcher(Protocol):
    def __call__(self, request: Request, cancelled: threading.Event) -> bytes:
        """Its answer, once it has done what was asked. Raises InputError otherwise."""


@dataclass(frozen=True, slots=True)
class Command:
    words: tuple[str, ...]
    folder: Path
    seconds: float

    def __call__(self, request: Request, cancelled: threading.Event) -> bytes:
        each = request.instance
        about = (each.name, request.chain, each.function, request.bridge, *each.ports)
        return execute((*self.words, request.action, *about), self.folder, self.seconds, cancelled)


@dataclass(frozen=True, slots=True)
class Webhook:
    """It follows no redirect and uses no proxy. Errors leave out the path, which may be secret."""

    url: str
    seconds: float

    def __call__(self, request: Request, cancelled: threading.Event) -> bytes:
        each, url = request.instance, urlsplit(self.url)
        body = {
            "action": request.action,
            "name": each.name,
            "chain": request.chain,
            "function": each.function,
            "bridge": request.bridge,
            "ports": dict(zip((*_SIDES, *request.outputs), each.ports, strict=False)),
        }
        path = (url.path or "/") + f"?{url.query}" * bool(url.query)
        kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
        connection = None
        try:
            connection = kind(url.netloc, timeout=self.seconds)
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            answer = connection.getresponse()
            if answer.status // 100 != 2:
                raise InputError(f"{url.netloc} answered with status {answer.status}")
            return answer.read(_LONGEST_ANSWER)
        except (OSError, HTTPException, ValueError) as error:
            raise InputError(f"{url.netloc}: {getattr(error, 'strerror', '') or error}") from error
        finally:
            if connection:
                connection.close()


def launcher(scale: Scale) -> Launcher:
    if scale.url:
        return Webhook(scale.url, scale.timeout)
    return Command(scale.command, Path(scale.origin.file).absolute().parent, scale.timeout)


def ports_in(
    answer: bytes, proposed: tuple[str, ...], outputs: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Those that a launcher chose, if its answer is a JSON object with `ports`."""
    try:
        chosen = json.loads(answer[:_LONGEST_ANSWER])["ports"]
    except ValueError, TypeError, KeyError, RecursionError:
        return proposed
    sides = (*_SIDES, *outputs)[: len(proposed)]
    names = tuple(chosen.get(side) for side in sides) if isinstance(chosen, dict) else (None,)
    valid = tuple(each for each in names if isinstance(each, str) and _PORT.fullmatch(each))
    if len(set(valid)) < len(proposed):
        raise InputError(f"the launcher's `ports` must name a port for {' and '.join(sides)}")
    return valid
