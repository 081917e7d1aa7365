"""Supervises a bridge whose chains come from OpenDaylight.

    with Follower(switch, settings, client) as follower:
        follower.supervisor.wait()

One thread waits for OpenDaylight's orders, and one carries them out as `apply` and `delete` would,
with each bundle going through OpenDaylight. Whatever fails leaves the running program.
"""

import json
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from nfp_analyzer.errors import InputError
from sfc_nfp.chain import Chain
from sfc_nfp.odl import link, model
from sfc_nfp.odl.client import Client
from sfc_nfp.odl.relay import Relayed, finishing
from sfc_nfp.odl.reporter import Outcome, Reporter
from sfc_nfp.remote import bundle
from sfc_nfp.settings import Settings
from sfc_nfp.supervisor.events import LOG
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import Change, delete
from sfc_nfp.switch.client import Switch

_TICK = 0.25
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0


@dataclass(frozen=True, slots=True)
class _Order:
    name: str
    digest: str
    text: str


@dataclass(frozen=True, slots=True)
class _Orders:
    session: str
    connected: bool
    chains: Mapping[str, _Order]


class Follower:
    """Use as a context manager. It makes OpenDaylight a controller of the bridge."""

    def __init__(
        self,
        switch: Switch,
        settings: Settings,
        client: Client,
        *,
        changing: threading.Lock | None = None,
        applied: Callable[[Change], None] = lambda _: None,
    ) -> None:
        """`changing` is held while the switch is changed or counted, and during `applied`."""
        self.name = settings.odl_switch or socket.gethostname()
        self._direct, self._settings, self._restconf = switch, settings, client.restconf
        self._connection = ""
        self._switch = Relayed(
            switch.rundir,
            switch.bridge,
            switch.timeout,
            restconf=client.restconf,
            connection=lambda: self._connection,
        )
        self.supervisor = Supervisor(self._switch, settings)
        self._changing, self._tell = changing or threading.Lock(), applied
        self._reporter = Reporter(self.name, switch, self.supervisor, self._call, self._changing)
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._orders: _Orders | None = None
        self._seen = self._session = ""
        self._outcomes: dict[str, Outcome] = {}
        self._retries: dict[str, tuple[float, float]] = {}
        """When each chain that has failed is tried again, and after how long a wait."""
        self._supervised: set[str] = set()

    def __enter__(self) -> Self:
        link.datapath_id(self._direct)
        with ExitStack() as stack:
            stack.enter_context(self.supervisor)
            reporter = self._reporter
            for step in (self._fetch, reporter.send, reporter.count, reporter.explain):
                threading.Thread(target=self._repeat, args=(step,), daemon=True).start()
            obeying = threading.Thread(target=self._repeat, args=(self._obey,))
            obeying.start()
            stack.callback(obeying.join)
            stack.callback(self._stopped.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _repeat(self, step: Callable[[], None]) -> None:
        """A failure is logged when it begins."""
        told = ""
        while not self._stopped.is_set():
            try:
                step()
                told = ""
            except Exception as error:
                if str(error) != told:
                    expected = isinstance(error, InputError | OSError)
                    LOG.warning("%s", told := str(error), exc_info=not expected)
                self._stopped.wait(_TICK)

    def _call(self, rpc: str, given: Mapping[str, Any]) -> dict[str, Any]:
        who = {"switch": self.name, "datapath_id": link.datapath_id(self._direct)}
        return self._restconf.call(f"sfc-nfp-supervisor:{rpc}", {**who, **given})

    def _fetch(self) -> None:
        known = {e.digest: e.text for e in self._orders.chains.values()} if self._orders else {}
        seen, self._seen = self._seen, ""
        try:
            said = self._call("fetch", {"seen": seen, "known": list(known)})
        except InputError:
            self._orders = self._orders and replace(self._orders, connected=False)
            raise
        self._connection = said.get("connection", "")
        if not said["connected"] and not self._stopped.is_set():
            port, tls = said["openflow_port"], said["openflow_tls"]
            given = self._settings.odl_controller
            link.connect(self._direct, given or link.target(self._restconf.host, port, tls=tls))
        chains = {
            each["name"]: _Order(
                each["name"], each["digest"], each.get("text") or known[each["digest"]]
            )
            for each in said.get("chains", ())
        }
        self._seen, self._orders = said["seen"], _Orders(said["session"], said["connected"], chains)
        self._wake.set()

    def _obey(self) -> None:
        self._wake.wait(_TICK)
        self._wake.clear()
        if not (orders := self._orders):
            return
        if orders.session != self._session:
            given = link.revisions(self._direct)
            self._outcomes = {
                name: replace(self._outcomes.get(name, Outcome()), digest="") for name in given
            }
            self._session, self._retries = orders.session, {}
        if orders.connected:
            # First, since a chain may take over the ports of one that goes.
            gone = self._outcomes.keys() - orders.chains.keys()
            going = [name for name in gone if self._outcomes[name].digest or self._may_retry(name)]
            self._together(self._deleted, going)
            self._together(self._applied, [*filter(self._is_due, orders.chains.values())])
        self._reporter.publish(self._session, self._outcomes)

    def _together[T](self, change: Callable[[Sequence[T]], bool], due: Sequence[T]) -> None:
        """If that fails, one at a time."""
        if due and self._linked and not change(due) and len(due) > 1:
            for each in (each for each in due if self._linked):
                change([each])

    @property
    def _linked(self) -> bool:
        """No change begins without it."""
        return bool(self._orders and self._orders.connected)

    def _may_retry(self, name: str) -> bool:
        return time.monotonic() >= self._retries.get(name, (0, 0))[0]

    def _is_due(self, order: _Order) -> bool:
        outcome = self._outcomes.get(order.name)
        if outcome is None or outcome.digest != order.digest:
            self._retries.pop(order.name, None)
            return True
        return self._may_retry(order.name) if outcome.error else self._reporter.displaced(outcome)

    def _applied(self, orders: Sequence[_Order]) -> bool:
        """As one change. Only a lone chain's failure is noted."""
        documents = [json.loads(each.text) for each in orders]
        forced = {each.get("force", False) for each in documents}
        try:
            if len(forced) > 1:
                return False
            chains = [self._loaded(*pair) for pair in zip(orders, documents, strict=True)]
            with self._changing, finishing(LOG.warning):
                # One that was applied at the switch is not ours to delete until it is replaced.
                new = {each.name for each in orders} - bridge.read(self._direct).records.keys()
                link.mark(self._direct, dict.fromkeys(new))
                changes = self.supervisor.add(chains, watch=False, force=any(forced))
                self._supervised.update(each.name for each in orders)
                for change in changes:
                    self._tell(change)
                link.mark(self._direct, {e["name"]: e.get("revision", "") for e in documents})
        except Exception as error:
            # Even a fault of ours in one chain must not hold up the others.
            if len(orders) == 1:
                self._fail(orders[0].name, orders[0].digest, error)
            return False
        for order, chain, change in zip(orders, chains, changes, strict=True):
            self._outcomes[order.name] = Outcome(order.digest, order.text, chain, change.plan.host)
            self._retries.pop(order.name, None)
        return True

    def _loaded(self, order: _Order, document: Mapping[str, Any]) -> Chain:
        """The same object as before if it can be, since plans are kept for that."""
        before = self._outcomes.get(order.name, Outcome())
        same = before.chain if before.text == order.text else None
        return same or model.load(document, self.name)

    def _deleted(self, names: Sequence[str]) -> bool:
        """As `_applied`."""
        try:
            with self._changing, finishing(LOG.warning):
                for name in self._supervised.intersection(names):
                    self._supervised.remove(name)
                    self.supervisor.remove(name)
                given = link.revisions(self._direct).keys() & bridge.read(self._direct).records
                if present := given.intersection(names):
                    delete(self._switch, *present)
                for name in present:
                    self.supervisor.events.history.deleted(name)
                    self.supervisor.events.tell(name, "follow", "it was deleted", noted=True)
                link.unmark(self._direct, names)
        except Exception as error:
            if len(names) == 1:
                self._fail(names[0], "", error)
            return False
        for name in names:
            del self._outcomes[name]
            self._retries.pop(name, None)
        return True

    def _fail(self, name: str, digest: str, error: Exception) -> None:
        cause = str(bundle.as_uploaded(error) if isinstance(error, InputError) else error)
        if not isinstance(error, InputError | OSError):
            LOG.error("%s: unexpected failure", name, exc_info=error)
            cause = f"unexpected {type(error).__name__}; the supervisor's log has more"
        before = self._outcomes.get(name, Outcome())
        if (before.digest, before.error) != (digest, cause):
            with suppress(InputError):
                self.supervisor.events.tell(name, "error", f"the change failed: {cause}")
        wait = min(max(2 * self._retries.get(name, (0, 0))[1], _FIRST_WAIT), _LONGEST_WAIT)
        self._retries[name] = time.monotonic() + wait, wait
        self._outcomes[name] = replace(before, digest=digest, error=cause)
