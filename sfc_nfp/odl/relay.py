"""A bridge whose flows and groups OpenDaylight writes. All else uses the switch's own sockets."""

import base64
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from sfc_nfp.odl import encoder
from sfc_nfp.odl.restconf import Refused, Restconf, Unreachable
from sfc_nfp.switch.client import Switch, SwitchError

_SELECTOR = re.compile(r"group add_or_mod group_id=(\d+),type=select,selection_method=")


@dataclass(frozen=True)
class Relayed(Switch):
    restconf: Restconf = field(kw_only=True)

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
        if not lines:
            return
        messages = base64.b64encode(encoder.encode("\n".join(lines), self.timeout)).decode()
        given = {"datapath_id": datapath_id(self), "messages": messages}
        try:
            refusal = self.restconf.call("sfc-nfp-supervisor:deliver", given).get("refusal")
        except (Refused, Unreachable) as error:
            raise SwitchError(error.cause) from None
        if refusal:
            raise SwitchError(f"the switch refused: {encoder.describe(base64.b64decode(refusal))}")


def datapath_id(switch: Switch) -> str:
    """In decimal, as in the name of its node."""
    where = [["name", "==", switch.bridge]]
    select = {"op": "select", "table": "Bridge", "where": where, "columns": ["datapath_id"]}
    with suppress(IndexError, TypeError):
        return str(int(switch.transact(select)[0]["rows"][0]["datapath_id"], 16))
    raise SwitchError(f"the switch does not run a bridge {switch.bridge}")
