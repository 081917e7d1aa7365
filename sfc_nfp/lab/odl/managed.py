"""A lab whose switch is programmed through OpenDaylight."""

import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nfp_analyzer.function import Function, Interface
from sfc_nfp.chain import Chain
from sfc_nfp.lab import shell, supervised
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.namespace import Daemon, LabError
from sfc_nfp.lab.odl.karaf import Karaf
from sfc_nfp.lab.vswitch import VSwitch
from sfc_nfp.odl import model, server
from sfc_nfp.odl.build import Progress
from sfc_nfp.odl.client import Status

SWITCH = "lab"
PATIENCE = 120


class Managed:
    """The supervisor runs in its switch's namespace. By default that is the lab's one switch."""

    supervisor: Daemon

    def __init__(
        self, lab: Lab, karaf: Karaf, name: str = SWITCH, vswitch: VSwitch | None = None
    ) -> None:
        self.lab, self.karaf, self.client = lab, karaf, karaf.client
        self._vswitch = vswitch or lab.vswitch
        settings = karaf.settings | {"odl_switch": name}
        self.environment = {f"OS_SFC_NFP__{key.upper()}": each for key, each in settings.items()}

    def supervise(self) -> None:
        vswitch, url = self._vswitch, self.karaf.options.url
        command = supervised.command(self.lab, "run", "--odl", url, vswitch=vswitch)
        log = vswitch.folder / "supervisor.log"
        self.supervisor = vswitch.namespace.spawn(
            *command, log=log, env=self.environment, name="the supervisor"
        )
        self.supervisor.wait_until(lambda: "Supervising" in self.supervisor.output())

    def check(self) -> None:
        """Raise if the supervisor has died, or has had to write past OpenDaylight."""
        self.supervisor.check()
        if "without OpenDaylight" in (log := self.supervisor.output()):
            raise LabError(f"OpenDaylight did not deliver every bundle: {log}")

    def shell(self, command: Sequence[str]) -> int:
        """As the lab's, in the switch's namespace. `$ODL` is the URL, and `$NETRC` is for curl."""
        netrc = self.karaf.options.home / "netrc"
        netrc.write_text(f"default login {server.USER} password {self.karaf.password}\n")
        inside = "nsenter", f"--net={self.karaf.namespace.path}"
        variables = {**self.environment, "ODL": self.karaf.options.url, "NETRC": str(netrc)}
        return shell.run(self.lab, [*inside, *(command or [shell.default()])], variables)

    def restart(self, number: signal.Signals = signal.SIGKILL) -> None:
        self.karaf.stop(number)
        self.karaf.start()
        self.karaf.wait_ready()

    def apply(self, chain: model.Data) -> Status:
        """Raises unless it becomes ACTIVE."""
        self.client.put(chain)
        status = self.client.settled(chain["name"], PATIENCE) or {}
        if status.get("state") == "DEGRADED":
            # A function that has just been restarted must answer a few probes first.
            status = self.until(chain["name"], lambda each: each["state"] != "DEGRADED")
        if status.get("state") != "ACTIVE":
            raise LabError(f"{chain['name']} is {status.get('state')}: {status.get('reason')}")
        return status

    def delete(self, name: str) -> None:
        self.client.delete(name)
        self.until(name, lambda status: not status)

    def until(self, name: str, holds: Callable[[Status], object]) -> Status:
        """The status is empty if there is no such chain."""
        seen: list[Status] = []

        def now() -> object:
            seen[:] = [self.client.status(name) or {}]
            return holds(seen[0])

        try:
            self.supervisor.wait_until(now, PATIENCE)
        except LabError as error:
            raise LabError(f"{name} is {seen[0].get('state')}; {error}") from None
        return seen[0]


def start(
    lab: Lab,
    progress: Progress = lambda _: None,
    home: Path | None = None,
    features: tuple[str, ...] = (),
) -> Managed:
    """Both end with the lab."""
    options = server.Options(home or lab.vswitch.folder / "odl", features=features)
    karaf = Karaf(lab.vswitch.namespace, options, progress)
    progress("starting OpenDaylight")
    karaf.start()
    karaf.wait_ready()
    managed = Managed(lab, karaf)
    managed.supervise()
    return managed


def stored(chain: Chain) -> model.Data:
    """A lab's chain, or a variant of it, with the lab's ports and interfaces."""
    written = model.read(Path(chain.origin.file))
    entries = {each["name"]: each for each in written["functions"]}
    policy = chain.policy
    assert chain.ports, "the lab has wired it"
    wired = model.encode(
        {
            "ports": {"ingress": chain.ports.ingress, "egress": chain.ports.egress},
            "moves": sorted(map(str, policy.moves)),
            "speculate": policy.speculate,
            "functions": [_wiring(chain, each) for each in policy.functions],
        },
        {},
    )
    functions = [
        {k: v for k, v in entries[each["name"]].items() if k not in ("ports", "instances")} | each
        for each in wired["functions"]
    ]
    return written | wired | {"functions": functions}


def _wiring(chain: Chain, function: Function) -> dict[str, Any]:
    instances = [
        {
            "ports": _given(ingress=each.ports.ingress, egress=each.ports.egress),
            "weight": each.weight,
            "standby": each.standby,
        }
        for each in chain.deployments[function.name].instances
        if each.ports
    ]
    sides = {"ingress": function.sides.ingress, "egress": function.sides.egress}
    interfaces = {side: [*map(_interface, each)] for side, each in sides.items() if each}
    own = _given(interfaces=interfaces, instances=instances)
    return {"name": function.name, "authoritative": function.authoritative, **own}


def _interface(side: Interface) -> dict[str, Any]:
    return _given(
        name=side.name,
        address=[*map(str, side.addresses)],
        mac=side.mac,
        mtu=side.mtu,
        routes=[_given(to=str(each.to), mac=each.mac) for each in side.routes],
    )


def _given(**values: Any) -> dict[str, Any]:
    return {key: each for key, each in values.items() if each}
