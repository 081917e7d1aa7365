"""Tells the agents that chains have changed. A hint may be lost, since they also pull unasked."""

import threading
from collections.abc import Collection

import oslo_messaging
from neutron_lib import rpc as neutron_rpc
from neutron_lib.context import Context, get_admin_context_without_session
from neutron_lib.db import api as db_api
from oslo_log import log

from sfc_nfp.neutron import rpc
from sfc_nfp.neutron.server import catalogue

LOG = log.getLogger(__name__)

_TARGET = oslo_messaging.Target(topic=rpc.AGENT_TOPIC, version=rpc.RPC_VERSION, fanout=True)


class _Sender:
    """No request waits for it. A cast blocks while the bus is down, whatever its `retry`, once
    oslo.messaging's heartbeat has begun to reconnect. Hints that come meanwhile go as one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hosts: set[str] = set()
        self._chains: set[str] = set()
        self._thread: threading.Thread | None = None

    def add(self, hosts: Collection[str], chain_ids: Collection[str]) -> None:
        with self._lock:
            self._hosts.update(hosts)
            self._chains.update(chain_ids)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._send, name="nfp-hints", daemon=True)
                self._thread.start()

    def _send(self) -> None:
        while True:
            with self._lock:
                if not self._chains:
                    self._thread = None
                    return
                said = {"hosts": sorted(self._hosts), "chain_ids": sorted(self._chains)}
                self._hosts, self._chains = set(), set()
            try:
                client = neutron_rpc.get_client(_TARGET).prepare(retry=1)
                client.cast(get_admin_context_without_session(), "changed", **said)
            except Exception as error:  # A new connection fails with the driver's own errors.
                LOG.warning("The agents will learn of a change at their next pull: %s", error)


_SENDER = _Sender()


def hint(context: Context, chain_ids: Collection[str] = (), groups: Collection[str] = ()) -> None:
    """At these chains and those that have these groups, after the commit."""
    with db_api.CONTEXT_READER.using(context):
        if chain_ids := {*chain_ids, *catalogue.chains_with_groups(context.session, groups)}:
            chain_ids = catalogue.graph_mates(context.session, chain_ids)
            _SENDER.add(catalogue.hosts(context.session, chain_ids), chain_ids)
