"""Takes the handovers to OpenDaylight, and brings their states back. Each RPC worker has one."""

import threading
from typing import Any

from neutron_lib import context as contexts
from neutron_lib.context import Context
from oslo_log import log

from nfp_analyzer.errors import InputError
from sfc_nfp.neutron.description import State
from sfc_nfp.neutron.server import handovers
from sfc_nfp.odl import model
from sfc_nfp.odl.client import Client, Status
from sfc_nfp.odl.restconf import Stale, Unreachable

LOG = log.getLogger(__name__)

_SOONEST, _LATEST, _AFTER_A_REFUSAL = 100, 10_000, 60_000
_LAST_WRITE = 300_000
"""By then, a write that was under way when its chain was deleted has landed or never will."""
_IDLE_SECONDS, _PAUSE_AFTER_A_FAULT = 1.0, 5.0
_BUSY_FOR = 2_000
# The switch's own words may name its paths and other tenants' chains.
_REASONS = {
    State.ACTIVE: "",
    State.PENDING: "has not had it confirmed by the switch yet",
    State.DEGRADED: "says that a function is down",
    State.UNKNOWN: "does not hear from the switch",
    State.ERROR: "could not apply it; the server's log has the cause",
}
_AWAY = "cannot be reached, and is being tried again"

Values = dict[str, Any]


class Courier:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._woken = threading.Event()
        self._busy_until = 0

    def start(self) -> None:
        threading.Thread(target=self._run, name="sfc-nfp-courier", daemon=True).start()

    def wake(self) -> None:
        self._busy_until = handovers.now() + _BUSY_FOR
        self._woken.set()

    def step(self) -> bool:
        """Whether a row was due."""
        context = contexts.get_admin_context()
        if not (row := handovers.claim(context)):
            return False
        # The longer it has stood, the less often it is looked at.
        wait = min(max((handovers.now() - row.sequence) // 8, _SOONEST), _LATEST)
        try:
            values = self._follow(context, row) if row.port_chain_id else self._delete(row)
        except Unreachable as error:
            if row.reason != _AWAY:
                LOG.warning("%s: %s", row.name, error)
            known = row.state != State.PENDING
            values = {"state": (State.UNKNOWN if known else State.PENDING).value, "reason": _AWAY}
        handovers.settle(context, row, values and {"due_at": handovers.now() + wait} | values)
        return True

    def _follow(self, context: Context, row: Any) -> Values:
        status = self._client.status(row.name) if row.sent else None
        if status and status.get("revision") == row.revision:
            return _said(row, status)
        if (texts := handovers.texts(context, row)) is None:
            return {"sent": False}
        delivery = {"switches": [row.handover["switch"]], "revision": row.revision}
        try:
            self._client.put(
                model.encode(row.handover["document"], texts, sequence=row.sequence, **delivery)
            )
        except Stale:
            # Either the row has changed, and this comes to nothing, or it is from a backup.
            return handovers.renewed(row) | {"due_at": handovers.now() + _LATEST}
        except Unreachable:
            raise
        except InputError as error:
            again = handovers.now() + _AFTER_A_REFUSAL
            return {"state": State.ERROR.value, "reason": f"refuses it: {error}", "due_at": again}
        return {"sent": True, "state": State.PENDING.value, "reason": _REASONS[State.PENDING]}

    def _delete(self, row: Any) -> Values | None:
        self._client.delete(row.name)
        return None if row.sent else {"sent": True, "due_at": handovers.now() + _LAST_WRITE}

    def _run(self) -> None:
        while True:
            self._woken.clear()
            try:
                if not self.step():
                    busy = handovers.now() < self._busy_until
                    self._woken.wait(_SOONEST / 1000 if busy else _IDLE_SECONDS)
            except Exception:
                LOG.exception("A port chain could not be taken to OpenDaylight")
                self._woken.wait(_PAUSE_AFTER_A_FAULT)


def _said(row: Any, status: Status) -> Values:
    state = State.__members__.get(status["state"], State.PENDING)
    if state is State.ERROR and row.state != state:
        LOG.error("%s: %s", row.name, status.get("reason"))
    return {"state": state.value, "reason": _REASONS[state]}
