"""The messages between the server and the agents.

The server only hints that something changed. An agent then pulls all that its host should run, and
pulls now and then unasked. So messages may be lost, repeated or reordered, and either end may
restart, without any repair but the next pull.
"""

import base64
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec
import oslo_messaging
from neutron_lib import context as contexts
from neutron_lib import rpc

from sfc_nfp.neutron.description import VERSION, PortChain, Report
from sfc_nfp.remote import bundle

SERVER_TOPIC = "sfc-nfp-server"
AGENT_TOPIC = "sfc-nfp-agent"
RPC_VERSION = "1.0"
REPORT_INTERVAL = 30
"""Seconds within which an agent pulls and reports again. After three, its word counts no more."""
_CALL_SECONDS, _SILENT_SECONDS = 600, 10
"""A server that is working on a call says so twice within the second of these."""


class Server:
    """The server as one agent sees it. Calls raise `oslo_messaging.MessagingException`."""

    def __init__(self, host: str, on_change: Callable[[], None]) -> None:
        self._host = host
        self._on_change = on_change
        self._held: Collection[str] | None = None
        self._bundles: dict[str, Mapping[str, str]] = {}
        self._chains: dict[str, PortChain] = {}
        target = oslo_messaging.Target(topic=SERVER_TOPIC, version=RPC_VERSION)
        # By default, a call that is lost with the bus or the server costs one or two minutes.
        self._client = rpc.get_client(target).prepare(
            timeout=_CALL_SECONDS, call_monitor_timeout=_SILENT_SECONDS
        )

    def listen(self, connection: rpc.Connection) -> None:
        connection.create_consumer(AGENT_TOPIC, [_Hints(self._hinted)], fanout=True)

    def pull(self) -> dict[str, PortChain]:
        """Every chain with a port on this host or on its way here, by id, with its files."""
        self._held = None
        described = self._call("get_port_chains", host=self._host, version=VERSION)
        chains = msgspec.convert(described, list[PortChain])
        digests = {each.profile.bundle for chain in chains for each in chain.groups if each.profile}
        for digest in digests - self._bundles.keys():
            packed = self._call("get_bundle", digest=digest)
            if packed is None:
                return self.pull()  # The profile has changed since it was described.
            self._bundles[digest] = bundle.unpack(base64.b64decode(packed))
        self._bundles = {digest: self._bundles[digest] for digest in digests}
        self._held = {chain.id for chain in chains}
        known, filled = self._chains, (chain.with_files(self._bundles) for chain in chains)
        # One that has not changed keeps its revision, which is slow to work out.
        self._chains = {e.id: known[e.id] if known.get(e.id) == e else e for e in filled}
        return self._chains

    def report(self, reports: Iterable[Report]) -> None:
        """Each replaces this host's last report on its chain."""
        started = time.monotonic()
        try:
            self._call("report", host=self._host, reports=msgspec.to_builtins(list(reports)))
        finally:
            if time.monotonic() - started > _SILENT_SECONDS / 2:
                self._on_change()  # The bus or the server was away, so hints may have been lost.

    def _hinted(self, hosts: list[str], chain_ids: list[str]) -> None:
        """`hosts` are the chains' present ones. A host that just lost one knows it by id."""
        held = self._held
        if self._host in hosts or held is None or any(each in held for each in chain_ids):
            self._on_change()

    def _call(self, method: str, **arguments: object) -> Any:
        return self._client.call(contexts.get_admin_context_without_session(), method, **arguments)


class _Hints:
    target = oslo_messaging.Target(version=RPC_VERSION)

    def __init__(self, hinted: Callable[[list[str], list[str]], None]) -> None:
        self._hinted = hinted

    def changed(self, context: contexts.Context, hosts: list[str], chain_ids: list[str]) -> None:
        self._hinted(hosts, chain_ids)
