"""Checks a host for what chains need, and says how to mend what is amiss. It changes nothing."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from nfp_analyzer.errors import InputError
from sfc_nfp import chainfile
from sfc_nfp.plugin import control
from sfc_nfp.plugin.build import LIBRARY
from sfc_nfp.settings import Settings
from sfc_nfp.supervisor import presence
from sfc_nfp.switch import bridge, flows
from sfc_nfp.switch.apply import apply_all
from sfc_nfp.switch.client import FINDS_CACHED_FLOWS, Switch
from sfc_nfp.switch.status import status

_SET = "ovs-vsctl set Open_vSwitch ."
_REMOVE = "ovs-vsctl remove Open_vSwitch . other_config"
_SLEEPS, _RENAMED_SLEEP = ("pmd-sleep-max", "pmd-maxsleep"), (3, 2)


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Chains keep their promise, but are slower or less well looked after than they could be."""
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    level: Level
    found: str
    fix: str = ""


def attempt(name: str, check: Callable[[], str], fix: str = "") -> Check:
    """`check` says what it found, or raises what is wrong."""
    try:
        return Check(name, Level.OK, check())
    except InputError as error:
        return Check(name, Level.FAILED, str(error), fix)


def examine(switch: Switch, settings: Settings, chains: Sequence[Path]) -> Iterator[Check]:
    """Checks that depend on a failed one are left out."""
    yield _state(settings.state_path)
    host = _Host(switch)
    fix = "start Open vSwitch 3.1 or later, or set `ovs_rundir` to the folder of its sockets"
    yield (running := attempt("switch", host.running, fix))
    with suppress(InputError):  # The database answers even if the library has stopped the switch.
        yield from host.library()
    if running.level is Level.FAILED:
        return
    yield (usable := host.usable())
    if usable.level is Level.FAILED:
        return
    fix = shlex.join(["ovs-vsctl", "add", "Bridge", switch.bridge, "protocols", switch.protocol])
    yield (speaks := attempt("OpenFlow", host.speaks, fix))
    if speaks.level is Level.FAILED:
        return
    yield attempt("flows", host.own_flows, "give chains another `bridge`")
    yield from host.ports()
    yield from host.speed()
    yield from host.chains()
    if chains:
        yield attempt("chain files", partial(_applies, switch, settings, chains))


def _applies(switch: Switch, settings: Settings, paths: Iterable[Path]) -> str:
    chains = [chainfile.load(path) for path in paths]
    changes = apply_all(switch, chains, host=settings.host(), dry_run=True)
    return f"the switch can take them; {sum(each.changed for each in changes):,} would change"


def _state(folder: Path) -> Check:
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Check("history", Level.OK, f"kept in {folder}")
    fix = "run as root, or set `state_path`"
    return Check("history", Level.WARNING, f"{nearest} is no folder that this user may write", fix)


@dataclass
class _Host:
    switch: Switch

    def running(self) -> str:
        self.switch.refuse_old()
        return f"Open vSwitch {'.'.join(map(str, self.switch.release()))}"

    def library(self) -> Iterator[Check]:
        for path in map(Path, self._options.get("dpdk-extra", "").split()):
            if path.name == LIBRARY and not path.exists():
                found = f"{path} is missing, and ovs-vswitchd does not start without it"
                yield Check("library", Level.FAILED, found, "sfc-nfp plugin install")

    def usable(self) -> Check:
        name = self.switch.bridge
        fix = f"ovs-vsctl add-br {name} -- set Bridge {name} datapath_type=netdev fail_mode=secure"
        if self._options.get("vlan-limit", "1") != "1":
            fix = f"{_REMOVE} vlan-limit"
        return attempt("bridge", lambda: f"{name}, on the {self._bridge.datapath} datapath", fix)

    def speaks(self) -> str:
        return f"{self.switch.protocol}, with {self.switch.total('flow'):,} flows"

    def chains(self) -> Iterator[Check]:
        running = status(self.switch)
        faulty = [each for each in running if each["fault"]]
        yield Check("chains", Level.OK, f"{len(running) - len(faulty):,} active")
        for each in faulty:
            yield Check(each["name"], Level.FAILED, each["fault"], "`sfc-nfp apply` it again")
        if running and not presence.read(self.switch):
            found = "none runs, so nothing fails over or restores chains after a restart"
            yield Check("supervisor", Level.WARNING, found, "sfc-nfp run CHAIN...")

    def own_flows(self) -> str:
        flows.refuse_foreign(self.switch, secure=self._bridge.secure, thorough=True)
        return "none that sfc-nfp did not write"

    def ports(self) -> Iterator[Check]:
        own = set(self.switch.vsctl("list-ifaces", self.switch.bridge).split())
        rows = [each for each in self._rows("Interface", "name", "error") if each["name"] in own]
        broken = [each for each in rows if isinstance(each["error"], str)]
        yield Check("ports", Level.OK, f"{len(rows) - len(broken):,} attached")
        for each in broken:
            fix = "mend it, or " + shlex.join(["ovs-vsctl", "del-port", each["name"]])
            yield Check(f"port {each['name']}", Level.FAILED, each["error"], fix)

    def speed(self) -> Iterator[Check]:
        if self.switch.release() < FINDS_CACHED_FLOWS:
            found = "before 3.1.3, each update must empty the cache of flows"
            yield Check("release", Level.WARNING, found, "upgrade Open vSwitch")
        without = "readers stay in line, nothing joins, and there are no in-switch functions"
        if self._bridge.datapath != "netdev" or not self._root["dpdk_initialized"]:
            fix = f"{_SET} other_config:dpdk-init=true, and use a bridge with datapath_type=netdev"
            yield Check("DPDK", Level.WARNING, f"the bridge does not use it: {without}", fix)
            return
        yield Check("DPDK", Level.OK, release := self._root["dpdk_version"])
        if obstacle := control.obstacle(self.switch):
            needs = f"it needs the headers of {release}, and a switch that links it dynamically"
            fix = f"sfc-nfp plugin install, then restart ovs-vswitchd; {needs}"
            yield Check("plug-in", Level.WARNING, f"{obstacle}: {without}", fix)
        else:
            yield Check("plug-in", Level.OK, "it answers")
        if "--no-huge" in self._options.get("dpdk-extra", "").split():
            fix = "reserve hugepages, and take --no-huge out of dpdk-extra"
            yield Check("hugepages", Level.WARNING, "NICs and vhost-user ports need them", fix)
        keys = _SLEEPS if self.switch.release() >= _RENAMED_SLEEP else _SLEEPS[-1:]
        given = [each for each in keys if each in self._options]
        # The newer key may list CORE:TIME as well.
        times = re.findall(r"\d+\b(?!:)", self._options[given[0]]) if given else ()
        if sleep := max(map(int, times), default=0):
            found = f"an idle switch may sleep {sleep} µs at each hop"
            yield Check("polling", Level.WARNING, found, " ".join([_REMOVE, *given]))

    @cached_property
    def _bridge(self) -> bridge.Bridge:
        return bridge.read(self.switch)

    @cached_property
    def _root(self) -> Mapping[str, Any]:
        return self._rows("Open_vSwitch", "other_config", "dpdk_initialized", "dpdk_version")[0]

    @property
    def _options(self) -> dict[str, str]:
        return dict(self._root["other_config"][1])

    def _rows(self, table: str, *columns: str) -> list[dict[str, Any]]:
        select = {"op": "select", "table": table, "where": [], "columns": columns}
        return list(self.switch.transact(select)[0]["rows"])
