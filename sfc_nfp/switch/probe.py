"""Sends probes through the real ports of functions, and says which came back.

A probe carries a token in the form of a MAC, and so does its answer. The switch hands every answer
to every listener, and each prober knows only its own. Tokens are random, so that a function cannot
answer for another, which may be another tenant's.
"""

import json
import os
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from sfc_nfp.openflow.probe import ETH_TYPE, FRAME, SOLICITOR, TOKEN_PREFIX
from sfc_nfp.plugin.channel import Channel
from sfc_nfp.switch.client import Switch, SwitchError

# A learning bridge floods what is for _NOBODY, who never speaks, and sees no sender move.
_NOBODY = b"\x02nfpr\xff"
_SENDERS = (b"\x02nfpr\x00", b"\x02nfpr\x01")
_ARP, _VLAN, _IPV6, _ICMPV6 = 0x0806, 0x8100, 0x86DD, 58
_SHORTEST_FRAME = 60
_RETRY = 0.02
_PROOF = "external_ids:sfc-nfp-answered"


class Target(NamedTuple):
    """One instance of a function. Both fields are by side: ingress, then egress."""

    ports: tuple[int, int]
    questions: tuple[str, str]
    """From `openflow.probe.questions`."""

    @property
    def bridged(self) -> bool:
        return FRAME in self.questions

    @property
    def sides(self) -> list[int]:
        """Those that can be probed."""
        return [side for side, question in enumerate(self.questions) if question]


class Prober:
    """Failures are OSErrors."""

    def __init__(self, switch: Switch) -> None:
        self.channel = Channel(switch.rundir / f"{switch.bridge}.mgmt", switch.timeout)

    def close(self) -> None:
        self.channel.close()

    def send(self, target: Target, side: int) -> bytes:
        """Returns the token that the answer will carry."""
        token = TOKEN_PREFIX + os.urandom(4)
        self.channel.packet_out(target.ports[side], _frame(target.questions[side], side, token))
        return token

    def answers(self, seconds: float) -> Iterator[bytes]:
        """The tokens that come back within that time, other probers' among them."""
        return map(_token, self.channel.packets_in(seconds))


def passes(switch: Switch, targets: Iterable[Target], timeout: float) -> set[Target]:
    """Those that answered on both sides. What they held before the call has reached the switch.

    That holds for a function that serves each port in order. A router answers on the side that
    asked, ahead of what it may still send there from its other side, so it is asked twice.
    """
    deadline = time.monotonic() + timeout
    rounds = {t: 1 if t.bridged else 2 for t in targets if all(t.questions)}
    silent = {target: set(target.sides) for target in rounds}
    asked: dict[bytes, tuple[Target, int, int]] = {}

    def ask(target: Target) -> None:
        for side in silent[target]:
            asked[prober.send(target, side)] = target, side, rounds[target]

    def hear(target: Target, side: int, left: int) -> None:
        if left != rounds[target]:
            return
        silent[target].discard(side)
        if not silent[target]:
            rounds[target] -= 1
            silent[target].update(target.sides if rounds[target] else ())
            ask(target)

    try:
        with closing(Prober(switch)) as prober:
            while any(rounds.values()) and (left := deadline - time.monotonic()) > 0:
                for target in rounds:
                    ask(target)
                for token in prober.answers(min(left, _RETRY)):
                    if token in asked:
                        hear(*asked[token])
                    if not any(rounds.values()):
                        break
    except OSError as error:
        raise SwitchError(f"cannot probe through {switch.bridge}: {error}") from error
    return {target for target, left in rounds.items() if not left}


def proofs(switch: Switch) -> set[tuple[str, str]]:
    """Each port that has answered a probe, with the question. They last as long as the port."""
    words = "--format=json", "--columns=name,external_ids", "find", "Interface", f'{_PROOF}!=""'
    key = _PROOF.partition(":")[2]
    return {(name, dict(ids[1])[key]) for name, ids in json.loads(switch.vsctl(*words))["data"]}


def store_proofs(switch: Switch, questions: Mapping[str, str]) -> None:
    def command(port: str) -> Iterable[str]:
        entry = f"{_PROOF}={json.dumps(questions[port])}"
        return "--", "--if-exists", "set", "Interface", port, entry

    switch.vsctl("--no-wait", *(word for port in questions for word in command(port)))


@lru_cache(maxsize=4096)
def _parse(question: str) -> tuple[IPv4Address | IPv6Address, bytes]:
    address, _, vlan = question.partition("@")
    return ip_address(address), struct.pack("!HH", _VLAN, int(vlan)) if vlan else b""


def _frame(question: str, side: int, token: bytes) -> bytes:
    if question == FRAME:
        to, rest = _NOBODY, ETH_TYPE.to_bytes(2) + token
    else:
        address, tag = _parse(question)
        to, packet = (_arp if address.version == 4 else _solicitation)(address.packed, token)
        rest = tag + packet
    return (to + _SENDERS[side] + rest).ljust(_SHORTEST_FRAME, b"\0")


def _arp(address: bytes, token: bytes) -> tuple[bytes, bytes]:
    """From 0.0.0.0, as in RFC 5227, which is answered and makes no neighbour entry."""
    return b"\xff" * 6, struct.pack("!HHHBBH6s10x4s", _ARP, 1, 0x0800, 6, 4, 1, token, address)


def _solicitation(address: bytes, token: bytes) -> tuple[bytes, bytes]:
    """From an address of its own: one from :: would make a tentative address a duplicate."""
    group = IPv6Address("ff02::1:ff00:0").packed[:13] + address[13:]
    ends = SOLICITOR.packed + group
    body = struct.pack("!4x16sBB6s", address, 1, 1, token)
    length, kind = 4 + len(body), b"\x87\0"
    # A sum in ones' complement is the whole, as one number, modulo 0xffff.
    checksum = -(int.from_bytes(ends + kind + body) + length + _ICMPV6) % 0xFFFF
    header = struct.pack("!HIHBB", _IPV6, 6 << 28, length, _ICMPV6, 255)
    return b"33" + group[12:], header + ends + kind + checksum.to_bytes(2) + body


def _token(frame: bytes) -> bytes:
    """A router's answer is addressed to it."""
    return frame[14:20] if frame[12:14] == ETH_TYPE.to_bytes(2) else frame[:6]
