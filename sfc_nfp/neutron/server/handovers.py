"""With `backend = odl`: the table of what OpenDaylight should hold, which is also a work queue.

A row has only a chain's latest version, so an outage loses nothing and leaves no backlog. Each
version has a higher sequence, and OpenDaylight refuses a lower one than it holds. So no worker,
however late, puts an older version over a newer one.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from neutron_lib.context import Context
from neutron_lib.db import api as db_api
from sqlalchemy.orm import Session

from sfc_nfp.neutron.description import Report, State
from sfc_nfp.neutron.server import catalogue
from sfc_nfp.neutron.server.models import Handover
from sfc_nfp.remote import bundle

_LEASE = 30_000
"""After this, another worker takes over from one that has claimed a row and not settled it."""
_RIVALS = 8
UNSENT = "has not been given this revision yet"


def now() -> int:
    return time.time_ns() // 10**6


def note(session: Session, reports: Sequence[Report]) -> bool:
    """Take the handovers of chains' present revisions. Says whether any was new."""
    given = {each.chain_id: each for each in reports if each.handover}
    if not given:
        return False
    names = list(map(catalogue.chain_name, given))
    query = sa.select(Handover).where(Handover.name.in_(names)).with_for_update()
    rows = {row.port_chain_id: row for row in session.scalars(query)}
    stated = {i: (each.revision, msgspec.to_builtins(each.handover)) for i, each in given.items()}
    new = [i for i in given if i not in rows or (rows[i].revision, rows[i].handover) != stated[i]]
    current = [e for e in catalogue.chains(session, new) if e.revision == given[e.id].revision]
    for chain in current:
        row = rows.get(chain.id) or Handover(name=chain.name, port_chain_id=chain.id, sequence=0)
        row.revision, row.handover = stated[chain.id]
        row.update(renewed(row))
        session.add(row)
    return bool(current)


def renewed(row: Any) -> dict[str, Any]:
    unsent = {"sent": False, "state": State.PENDING.value, "reason": UNSENT}
    return {"sequence": max(row.sequence + 1, now()), "due_at": 0, **unsent}


def reports(session: Session, chain_ids: Collection[str]) -> dict[str, Report]:
    """OpenDaylight's word on each chain, as far as it is known."""
    columns = Handover.port_chain_id, Handover.revision, Handover.state, Handover.reason
    found = session.execute(sa.select(*columns).where(Handover.port_chain_id.in_(chain_ids)))
    return {
        chain_id: Report(chain_id, revision, State(state), reason and f"OpenDaylight {reason}")
        for chain_id, revision, state, reason in found
    }


@db_api.retry_if_session_inactive()
@db_api.CONTEXT_WRITER
def claim(context: Context) -> Any:
    """The row that has been due longest, or None. A deleted chain's is due at once."""
    session, orphaned = context.session, Handover.port_chain_id.is_(None)
    due = (Handover.due_at <= now()) | (orphaned & (Handover.revision != ""))
    rows = sa.select(*Handover.__table__.columns)
    for row in session.execute(rows.where(due).order_by(Handover.due_at).limit(_RIVALS)).all():
        taken: dict[str, Any] = {"due_at": now() + _LEASE}
        if not row.port_chain_id and row.revision:
            taken |= {"revision": "", "sent": False}
        change = sa.update(Handover).where(_is(row), Handover.due_at == row.due_at).values(taken)
        if session.execute(change).rowcount:
            return session.execute(rows.where(_is(row))).one()
    return None


@db_api.retry_if_session_inactive()
@db_api.CONTEXT_WRITER
def settle(context: Context, row: Any, values: Mapping[str, Any] | None) -> None:
    """None removes it. One that has changed since it was claimed stays due."""
    change = sa.delete(Handover) if values is None else sa.update(Handover).values(values)
    context.session.execute(change.where(_is(row)))


@db_api.retry_if_session_inactive()
@db_api.CONTEXT_READER
def texts(context: Context, row: Any) -> dict[str, dict[str, str]] | None:
    """Its functions' files. None if the chain has changed since: its anchor will hand that over."""
    for chain in catalogue.chains(context.session, [row.port_chain_id]):
        if chain.revision == row.revision:
            return {
                each.name: bundle.unpack(catalogue.bundle(context.session, each.profile.bundle))
                for each in chain.groups
                if each.profile
            }
    return None


def _is(row: Any) -> Any:
    return (Handover.name == row.name) & (Handover.sequence == row.sequence)
