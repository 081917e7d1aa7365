"""One instance of a function of a chain, running in its namespace."""

import os
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function, Interface, Mode
from sfc_nfp.chain import Deployment
from sfc_nfp.lab import netfilter, network, nftables, wiring
from sfc_nfp.lab.ids import Engine, Setup, read_rules
from sfc_nfp.lab.namespace import Daemon, Namespace
from sfc_nfp.lab.programs import PROGRAMS, Program
from sfc_nfp.lab.vswitch import OFFLOADS_OFF, Cable, VSwitch

# A routed IDS is an inline one in front of a router: port - _OUTER (IDS) _INNER - ingress.
_OUTER, _INNER = "lab-outer", "lab-inner"
_OUTPUT = "lab-output"
_EXPERIMENTAL_ETHERTYPE = 0x88B5
_PROBE = (b"\xff" * 6 + b"\x02" * 6 + _EXPERIMENTAL_ETHERTYPE.to_bytes(2)).ljust(60, b"\0")
_COMMAND_START = 10
_SILENCE = "table netdev lab_silence"
_LOADERS = {"iptables": netfilter.load_rules, "nftables": nftables.load_rules}


class Instance:
    def __init__(
        self,
        function: Function,
        deployment: Deployment,
        index: int,
        namespace: Namespace,
        folder: Path,
    ) -> None:
        ports = deployment.instances[index].ports
        assert ports
        self.ports = ports
        self.name = ports.ingress
        self.function = function
        self.deployment = deployment
        self.namespace = namespace
        self.folder = folder
        self.ids: Engine | None = None
        self.command: Daemon | None = None
        self.program: Program | None = None
        if function.kind in PROGRAMS and not deployment.lab_command:
            self.program = PROGRAMS[function.kind](function, deployment.rules, namespace, folder)
        self._routed = function.mode is Mode.ROUTED
        self._sides = function.sides.ingress + function.sides.egress
        self._devices = tuple(str(side.name) for side in self._sides)
        self._bridge = "lab-bridge" if "br0" in self._devices else "br0"
        if wiring.names_only_its_bridge(function):
            self._bridge, self._devices = self._devices[0], ("lab-ingress", "lab-egress")
        self.runs_ids = function.kind == "snort" and not deployment.lab_command
        self._load_rules = _LOADERS.get(function.kind)
        self._repairs = ExitStack()
        folder.mkdir()
        network.prepare(namespace, speaks_ip=self._routed, forwards=self._routed)

    def cables(self) -> list[Cable]:
        ports = self.ports
        cables = [
            Cable(str(port), self.namespace, device, side.mac)
            for port, device, side in zip(
                (ports.ingress, ports.egress), self._devices, self._sides, strict=False
            )
        ]
        if self.runs_ids and self._routed:
            cables[0] = Cable(ports.ingress, self.namespace, _OUTER)
        further = enumerate(ports.outputs, 1)
        return cables + [Cable(port, self.namespace, f"{_OUTPUT}{n}") for n, port in further]

    def launch(self, switch: VSwitch, engine: type[Engine] | None) -> None:
        """Start it, once its cables are in. Follow with `wait_ready`."""
        function, command = self.function, self.deployment.lab_command
        if self._routed:
            if self.runs_ids:
                self._add_inner_link(self._sides[0], switch.options.mtu)
            network.make_router(self.namespace, function.sides)
        elif function.mode is Mode.BRIDGED and not (self.runs_ids or command):
            network.make_wire(self.namespace, self._bridge, self._devices)
        if self._load_rules:
            self._load_rules(self.namespace, function, self.deployment)
        if self.runs_ids and engine:
            self.ids = engine(self.namespace, self.folder, self._ids_setup(switch))
            self.ids.launch()
        if command:
            self._start_command()

    def wait_ready(self, switch: VSwitch) -> None:
        if self.ids:
            self.ids.wait_ready()
        if self.program:
            self.program.wait_ready()
        if self.command and self.function.mode is Mode.BRIDGED:
            self._wait_for_probe(self.command, switch)

    def check(self) -> None:
        """Raise if one of its programs has failed."""
        if self.ids:
            self.ids.daemon.check()
        if self.program:
            self.program.daemon.check()
        if self.command and self.command.process.poll():
            self.command.check()

    def kill(self) -> None:
        """End its IDS or command, or silence a kernel function. It forgets its connections."""
        if self.ids:
            self.ids.daemon.stop()
            self._repairs.callback(self.ids.wait_ready)
            self._repairs.callback(self.ids.launch)
        elif self.command:
            self.command.stop()
            self._repairs.callback(self._start_command)
        else:
            self._silence()
            self._repairs.callback(self.reset_netfilter)

    def hang(self) -> None:
        """Stop its IDS or command, or silence a kernel function. Its links stay up."""
        if daemon := self.ids.daemon if self.ids else self.command:
            os.killpg(daemon.process.pid, signal.SIGSTOP)
            self._repairs.callback(os.killpg, daemon.process.pid, signal.SIGCONT)
        else:
            self._silence()

    def unplug(self, switch: VSwitch) -> None:
        """Take its links down at the switch's end, which leaves it its routes."""
        veths = [switch.veth(cable.port) for cable in self.cables()]
        switch.namespace.ip(f"link set dev {each} down" for each in veths)
        self._repairs.callback(switch.namespace.ip, [f"link set dev {each} up" for each in veths])

    def revive(self) -> None:
        """Undo `kill`, `hang` and `unplug`."""
        self._repairs.close()

    def _silence(self) -> None:
        chains = (
            f'chain c{at} {{ type filter hook ingress device "{cable.device}" priority -500; '
            "policy drop; }; "
            for at, cable in enumerate(self.cables())
        )
        self.namespace.run("nft", "-f", "-", stdin=f"{_SILENCE} {{ {''.join(chains)}}}")
        # Reloading the function's rules may have removed the table already.
        self._repairs.callback(self.namespace.run, "nft", f"delete {_SILENCE}", check=False)

    def reset_netfilter(self) -> None:
        if self._load_rules:
            self._load_rules(self.namespace, self.function, self.deployment)
            netfilter.forget_connections(self.namespace)

    def _ids_setup(self, switch: VSwitch) -> Setup:
        rules, variables = read_rules(self.deployment.rules, self.deployment.variables)
        return Setup(
            function=self.function.name,
            rules=rules,
            variables=variables,
            devices=(_OUTER, _INNER) if self._routed else self._devices,
            drops=self.function.role == "ips" and self.function.mode is not Mode.TAP,
            max_lag=self.function.max_lag,
            mtu=switch.options.mtu,
            cores=switch.other_cores if switch.options.busy else (),
        )

    def _add_inner_link(self, side: Interface, mtu: int) -> None:
        peer = f"name {side.name} address {side.mac} mtu {mtu}"
        self.namespace.ip([f"link add {_INNER} mtu {mtu} type veth peer {peer}"])
        for device in (_OUTER, _INNER):
            self.namespace.sysctl({f"ipv6/conf/{device}/disable_ipv6": 1})
            self.namespace.sysctl({f"ipv4/conf/{device}/forwarding": 0})
            self.namespace.ip([f"link set {device} arp off up"])
        self.namespace.run("ethtool", "-K", str(side.name), *OFFLOADS_OFF)
        self.namespace.ip([f"link set dev {side.name} up"])

    def _start_command(self) -> None:
        command = self.deployment.lab_command
        assert command
        folder = Path(self.function.origin.file).absolute().parent
        program = str(folder / command[0]) if "/" in command[0] else command[0]
        devices = dict(zip(("LAB_INGRESS", "LAB_EGRESS"), self._devices, strict=False))
        for n, output in enumerate(each for each in self.function.outputs if not each.tag):
            devices[f"LAB_OUTPUT_{output.name}"] = f"{_OUTPUT}{n}" if n else self._devices[1]
        try:
            self.command = self.namespace.spawn(
                *(program, *command[1:]),
                log=self.folder / "command.log",
                env=devices,
                cwd=folder,
            )
        except InputError as error:
            raise InputError(error.cause, self.function.origin) from None

    def _wait_for_probe(self, command: Daemon, switch: VSwitch) -> None:
        """A bridged command is ready when a frame crosses it. The switch has no flows yet."""
        near, far = (switch.veth(cable.port) for cable in self.cables()[:2])
        with switch.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.bind((far, _EXPERIMENTAL_ETHERTYPE))
            wire.settimeout(0.05)

            def crossed() -> bool:
                self.check()
                wire.sendto(_PROBE, (near, _EXPERIMENTAL_ETHERTYPE))
                try:
                    return bool(wire.recv(len(_PROBE)))
                except TimeoutError:
                    return False

            command.wait_until(crossed, _COMMAND_START, may_end=True)
