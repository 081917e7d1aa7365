"""The server's end of the messages in `sfc_nfp.neutron.rpc`."""

import base64
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import oslo_messaging
import sqlalchemy as sa
from networking_sfc.db import sfc_db
from neutron_lib.context import Context
from neutron_lib.db import api as db_api
from oslo_utils import timeutils

from sfc_nfp.neutron import rpc
from sfc_nfp.neutron.description import VERSION, Report, State
from sfc_nfp.neutron.server import catalogue, handovers, models

MAX_REPORT = 4 << 20
"""Bytes of JSON. Past this, a report is kept without its plan."""
_NO_BACKEND: dict[str, Any] = {
    "state": State.ERROR,
    "reason": "its host has backend = odl, and the server does not",
}


class Endpoint:
    target = oslo_messaging.Target(version=rpc.RPC_VERSION)

    def __init__(self, on_handover: Callable[[], None] | None) -> None:
        """None unless the chains go to OpenDaylight."""
        self._on_handover = on_handover

    @db_api.retry_if_session_inactive()
    @db_api.CONTEXT_READER
    def get_port_chains(self, context: Context, host: str, version: int) -> list[dict[str, Any]]:
        if version != VERSION:
            raise oslo_messaging.UnsupportedVersion(version, "get_port_chains")
        return msgspec.to_builtins(catalogue.chains_on(context.session, host))

    @db_api.retry_if_session_inactive()
    @db_api.CONTEXT_READER
    def get_bundle(self, context: Context, digest: str) -> str | None:
        packed = catalogue.bundle(context.session, digest)
        return packed and base64.b64encode(packed).decode()

    def report(self, context: Context, host: str, reports: list[dict[str, Any]]) -> None:
        given = {each.chain_id: each for each in msgspec.convert(reports, list[Report])}
        if self._store(context, host, given) and self._on_handover:
            self._on_handover()

    @db_api.retry_if_session_inactive()
    @db_api.CONTEXT_WRITER
    def _store(self, context: Context, host: str, given: dict[str, Report]) -> bool:
        """Says whether there is something new for OpenDaylight."""
        session, stored = context.session, models.Report
        # The lock keeps each chain from being deleted until its row is in.
        chains = sa.select(sfc_db.PortChain.id).where(sfc_db.PortChain.id.in_(given))
        living = list(session.scalars(chains.with_for_update(read=True)))
        if not living:
            return False
        new = bool(self._on_handover) and handovers.note(session, [given[i] for i in living])
        if not self._on_handover:
            given |= {i: replace(e, **_NO_BACKEND) for i, e in given.items() if e.handover}
        mine = (stored.host == host) & stored.port_chain_id.in_(living)
        known = set(session.scalars(sa.select(stored.port_chain_id).where(mine)))
        now = timeutils.utcnow()
        for statement, ids in ((sa.update, known), (sa.insert, set(living) - known)):
            if values := [
                {
                    "port_chain_id": each,
                    "host": host,
                    "reported_at": now,
                    "report": _kept(given[each]),
                }
                for each in sorted(ids)
            ]:
                session.execute(statement(stored), values)
        return new


def _kept(report: Report) -> dict[str, Any]:
    kept = msgspec.to_builtins(replace(report, handover=None))
    return kept if len(json.dumps(kept)) <= MAX_REPORT else kept | {"plan": None}
