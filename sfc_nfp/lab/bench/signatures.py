"""Coverage: of the planted signatures that reached the server, the share that the IDS matched.

Each signature has a rule of its own, since an IDS logs a rule that keeps matching in one stream
only once. It is planted twice in a row, so that one copy lies whole within a TCP segment and the
result does not depend on where the IDS cuts the stream.
"""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path

from nfp_analyzer import formats
from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab

PER_PROTOCOL = 1024
RULES = 2 * PER_PROTOCOL
TCP_SIDS = range(9_900_000, 9_900_000 + PER_PROTOCOL)
UDP_SIDS = range(TCP_SIDS.stop, TCP_SIDS.stop + PER_PROTOCOL)

_TOKEN = re.compile(rb"<nfp-(\d{7})-[0-9a-f]{8}>")
_PATIENCE = 1.5
"""Seconds without a new alert, after which the rest count as missed."""


@dataclass(frozen=True, slots=True)
class Coverage:
    planted: int = 0
    matched: int = 0

    def __add__(self, other: Coverage) -> Coverage:
        return Coverage(self.planted + other.planted, self.matched + other.matched)

    @property
    def share(self) -> float | None:
        return self.matched / self.planted if self.planted else None


def payload(sid: int) -> bytes:
    return 2 * token(sid).encode()


def found_in(data: bytes | bytearray) -> set[int]:
    return set(map(int, _TOKEN.findall(data)))


def add_rules(chain: Chain, folder: Path) -> Chain:
    """The chain with a rule for every signature in its first Snort function, if it has one."""
    functions, deployments = list(chain.policy.functions), dict(chain.deployments)
    for index, function in enumerate(functions):
        deployment = deployments[function.name]
        if function.kind != "snort" or deployment.lab_command:
            continue
        path = folder / "planted.rules"
        path.write_text("".join(map(_rule, (*TCP_SIDS, *UDP_SIDS))))
        rules = (*deployment.rules, path)
        behaviour = formats.read(
            function.kind,
            rules,
            sides=function.sides,
            mode=function.mode,
            variables=deployment.variables,
        )
        functions[index] = replace(function, behaviour=behaviour, watches=None)
        deployments[function.name] = replace(deployment, rules=rules)
        break
    policy = replace(chain.policy, functions=tuple(functions))
    return replace(chain, policy=policy, deployments=deployments)


def count_matches(lab: Lab, delivered: Iterable[int], ports: Iterable[int]) -> Coverage:
    """Wait for the alerts. Only those on the way to the server's `ports` count, not an echo's."""
    planted, towards = set(delivered), set(ports)
    matched, deadline = 0, time.monotonic() + _PATIENCE
    while matched < len(planted) and time.monotonic() < deadline:
        time.sleep(0.05)
        alerted = {alert.sid for alert in lab.alerts() if alert.destination_port in towards}
        if len(alerted & planted) > matched:
            matched, deadline = len(alerted & planted), time.monotonic() + _PATIENCE
    return Coverage(len(planted), matched)


def token(sid: int) -> str:
    # An IDS may index a rule by any few bytes of its content, so these must differ too.
    return f"<nfp-{sid}-{blake2b(str(sid).encode(), digest_size=4).hexdigest()}>"


def _rule(sid: int) -> str:
    protocol, flow = ("tcp", "flow:to_server,established; ") if sid in TCP_SIDS else ("udp", "")
    options = f'msg:"planted"; {flow}content:"{token(sid)}"; sid:{sid}; rev:1;'
    return f"alert {protocol} any any -> any any ({options})\n"
