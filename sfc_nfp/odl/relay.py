"""A bridge whose flows and groups OpenDaylight writes. All else uses the switch's own sockets."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from sfc_nfp.odl import encoder, link
from sfc_nfp.odl.restconf import Late, Refused, Restconf, Unreachable
from sfc_nfp.switch.client import Switch, SwitchError

_SELECTOR = re.compile(r"group add_or_mod group_id=(\d+),.*?\bselection_method=")
_PATIENCE, _FLOWS_A_SECOND = 8, 1000
"""Less than an update has left when it sends the bundle for a chain that it holds."""
_failures: ContextVar[list[str] | None] = ContextVar("failures", default=None)


@dataclass(frozen=True)
class Relayed(Switch):
    restconf: Restconf = field(kw_only=True)
    connection: Callable[[], str] | None = field(default=None, kw_only=True)
    """OpenDaylight's name for the bridge's connection. A request that is late misses it."""

    def __getstate__(self) -> dict[str, object]:
        """The monitor's process is not told of connections, so its copy takes the present one."""
        return {**vars(self), "connection": None}

    def ofctl(self, command: str, *args: str, stdin: str | None = None) -> str:
        if command == "bundle" and stdin:
            self._write(stdin.splitlines())
        elif command == "add-flow":
            self._write([f"flow add {args[0]}"])
        else:
            return super().ofctl(command, *args, stdin=stdin)
        return ""

    def _write(self, lines: Sequence[str]) -> None:
        """OpenFlow 1.3, the last that OpenDaylight speaks, cannot say how a select group hashes.

        Those groups go by the switch's socket: a new one before the flows that use it, and a
        changed one after the flows of the instances that it may now pick.
        """
        selectors = {found[1]: line for line in lines if (found := _SELECTOR.match(line))}
        known = set(re.findall(r"group_id=(\d+)", self.ofctl("dump-groups"))) if selectors else ()
        new = [number for number in selectors if number not in known]
        with ExitStack() as undo:
            self._directly([selectors.pop(number) for number in new])
            undo.callback(self._directly, [f"group delete group_id={number}" for number in new])
            self._deliver([line for line in lines if not _SELECTOR.match(line)])
            undo.pop_all()
        self._directly(list(selectors.values()))

    def _directly(self, lines: Sequence[str]) -> None:
        if lines:
            super().ofctl("bundle", "-", stdin="\n".join(lines))

    def _deliver(self, lines: Sequence[str]) -> None:
        failures = _failures.get()
        if not lines or failures:
            self._directly(lines)
            return
        messages = base64.b64encode(encoder.encode("\n".join(lines), self.timeout)).decode()
        given = {"datapath_id": link.datapath_id(self), "messages": messages}
        if self.connection:
            given["connection"] = self.connection()
        restconf = replace(self.restconf, timeout=_PATIENCE + len(lines) / _FLOWS_A_SECOND)
        try:
            said = restconf.call("sfc-nfp-supervisor:deliver", given)
        except Refused as error:
            raise SwitchError(error.cause) from None
        except Unreachable as error:
            # It may have committed the bundle, which does no harm twice. It must not do so later.
            if failures is not None or isinstance(error, Late):
                link.disconnect(self)
            if failures is None:
                raise SwitchError(error.cause) from None
            failures.append(error.cause)
            self._directly(lines)
            return
        if refusal := said.get("refusal"):
            raise SwitchError(f"the switch refused: {encoder.describe(base64.b64decode(refusal))}")


@contextmanager
def finishing(warn: Callable[[str], object]) -> Iterator[None]:
    """If OpenDaylight goes during this block's change, the switch's socket takes the rest of it.

    A change that stopped half way could leave its chain closed for as long as OpenDaylight is away.
    """
    failures: list[str] = []
    token = _failures.set(failures)
    try:
        yield
    finally:
        _failures.reset(token)
        for each in failures:
            warn(f"a change went on without OpenDaylight: {each}")
