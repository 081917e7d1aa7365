"""The messages between the server and the agents.

The server only hints that something changed. An agent then pulls all that its host should run, and
pulls now and then unasked. So messages may be lost, repeated or reordered, and either end may
restart, without any repair but the next pull.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import oslo_messaging
from neutron_lib import context as contexts
from neutron_lib import rpc

from sfc_nfp.neutron.description import VERSION, PortChain, Report

SERVER_TOPIC = "sfc-nfp-server"
AGENT_TOPIC = "sfc-nfp-agent"
RPC_VERSION = "1.0"
REPORT_INTERVAL = 30
"""Seconds within which an agent pulls and reports again. After three, its word counts no more."""


class Server:
    """The server as one agent sees it. Calls raise `oslo_messaging.MessagingException`."""

    def __init__(self, host: str, on_change: Callable[[], None]) -> None:
        self._host = host
        self._on_change = on_change
        self._bundles: dict[str, Mapping[str, str]] = {}
        self._client = rpc.get_client(
            oslo_messaging.Target(topic=SERVER_TOPIC, version=RPC_VERSION)
        )

    def listen(self, connection: rpc.Connection) -> None:
        connection.create_consumer(AGENT_TOPIC, [_Hints(self._host, self._on_change)], fanout=True)

    def pull(self) -> dict[str, PortChain]:
        """Every chain that has a port on this host, by id, with its files."""
        described = self._call("get_port_chains", host=self._host, version=VERSION)
        chains = msgspec.convert(described, list[PortChain])
        digests = {each.profile.bundle for chain in chains for each in chain.groups if each.profile}
        for digest in digests - self._bundles.keys():
            self._bundles[digest] = self._call("get_bundle", digest=digest)
        self._bundles = {digest: self._bundles[digest] for digest in digests}
        return {chain.id: chain.with_files(self._bundles) for chain in chains}

    def report(self, reports: Iterable[Report]) -> None:
        """Each replaces this host's last report on its chain."""
        self._call("report", host=self._host, reports=msgspec.to_builtins(list(reports)))

    def _call(self, method: str, **arguments: object) -> Any:
        return self._client.call(contexts.get_admin_context_without_session(), method, **arguments)


class _Hints:
    target = oslo_messaging.Target(version=RPC_VERSION)

    def __init__(self, host: str, on_change: Callable[[], None]) -> None:
        self._host = host
        self._on_change = on_change

    def changed(self, context: contexts.Context, hosts: list[str]) -> None:
        if self._host in hosts:
            self._on_change()
