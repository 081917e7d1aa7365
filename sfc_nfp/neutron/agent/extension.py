"""The `nfp` extension of Neutron's Open vSwitch agent.

One thread pulls from the server, one changes the host, and one reports. So a server that is away
holds up nothing that the host can do by itself. They start as the extension is loaded: the agent
then still waits seconds for the switch to connect, and the chains need no such connection.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from neutron_lib import rpc as messaging
from neutron_lib.agent import l2_extension
from oslo_config import cfg
from oslo_log import log
from oslo_messaging import MessagingException

from nfp_analyzer.errors import InputError
from sfc_nfp import settings
from sfc_nfp.neutron import rpc
from sfc_nfp.neutron.agent import arrivals, tables
from sfc_nfp.neutron.agent.analyses import Analyses
from sfc_nfp.neutron.agent.chains import Chains
from sfc_nfp.neutron.agent.integration import Integration
from sfc_nfp.neutron.agent.meters import Rates
from sfc_nfp.neutron.agent.programs import Direct, Programs
from sfc_nfp.neutron.agent.reports import Reports
from sfc_nfp.neutron.description import PortChain
from sfc_nfp.odl import link
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch.client import Switch

LOG = log.getLogger(__name__)

_TICK = 0.5
_WATCHER_CPU = 0.25
_PAUSE_AFTER_A_FAULT = 10


class Extension(l2_extension.L2AgentExtension):
    def __init__(self) -> None:
        """This runs before the agent lets br-int forward, which after a reboot has no hooks."""
        for group, options in settings.list_opts():
            cfg.CONF.register_opts(options, group)
        cfg.CONF.set_default("watcher_cpu", _WATCHER_CPU, settings.GROUP)
        self._settings = found = settings.read(cfg.CONF)
        self._switch = Switch(found.ovs_rundir, found.bridge, found.ovs_timeout)
        switch = Switch(
            found.ovs_rundir, cfg.CONF.OVS.integration_bridge, found.ovs_timeout, "OpenFlow13"
        )
        rates = Rates(found.plugin_packet_rate, 1 / found.probe_interval)
        self._integration = Integration(switch, cfg.CONF.host, found.state_path, rates)
        self._hinted, self._woken = threading.Event(), threading.Event()
        self._changing = threading.Lock()
        self._pulled: tuple[int, Mapping[str, PortChain]] | None = None
        wired = {}
        with suppress(InputError):  # On a new host there is no br-int yet.
            present = self._integration.ports.read()
            wired = {port: present.plugged[port] for port in present.vlans}
            self._integration.restore()
        self._arrivals = arrivals.Arrivals(switch, wired, self._hinted.set)
        self._server = rpc.Server(cfg.CONF.host, self._hinted.set)
        self._listening = False
        self._reports = Reports(self._server, self._switch, self._changing)
        # Neutron's iptables firewall numbers its zones from 4097, in the kernel's one table.
        iptables = "iptables" in (cfg.CONF.SECURITYGROUP.firewall_driver or "").lower()
        zones = not (iptables and cfg.CONF.OVS.datapath_type == "system")
        self._analyses = Analyses(cfg.CONF.host, found.host(), self._woken.set, zones=zones)
        self._hinted.set()
        for step, failing in (
            (self._pull, "the server did not say which port chains to run"),
            (self._supervise, "port chains stay as they are"),
            (self._reports.step, "the server was not told how the port chains stand"),
        ):
            threading.Thread(target=_repeat, args=(step, failing), daemon=True).start()

    def consume_api(self, agent_api: Any) -> None:
        # With cookies that are the same at every start, the agent's clean-up spares the hooks.
        for cookie in (tables.COOKIE, arrivals.COOKIE):
            agent_api.request_int_br().set_agent_uuid_stamp(cookie)
        # After a switch restart the agent lets br-int forward first, and calls extensions last.
        forward = agent_api.br_int.setup_default_table

        def hook_then_forward(*arguments: object, **options: object) -> None:
            self._integration.restore()
            self._arrivals.restore()
            forward(*arguments, **options)

        agent_api.br_int.setup_default_table = hook_then_forward

    def initialize(self, connection: Any, driver_type: str) -> None:
        if driver_type != "ovs":
            raise InputError(f"the nfp extension needs the Open vSwitch agent, not {driver_type}")
        self._integration.restore()  # The agent has deleted them, if it drops flows on start.
        self._integration.follow()  # It will give out the VLANs of ports that left meanwhile.

    def handle_port(self, context: object, data: Mapping[str, Any]) -> None:
        """The agent has just given the port its VLAN, so it can send already."""
        self._integration.wire(data["port_id"])
        self._arrivals.arrive(data["port_id"], data["vif_port"].ofport)

    def delete_port(self, context: object, data: Mapping[str, Any]) -> None:
        self._arrivals.leave(data["port_id"])
        with suppress(InputError):  # A switch that is away has no hooks.
            self._integration.unwire(data["port_id"])
        self._woken.set()

    def handle_switch_restart(self) -> None:
        self._woken.set()

    def _pull(self) -> None:
        if not self._listening:
            self._server.listen(connection := messaging.Connection())
            connection.consume_in_threads()
            self._listening = True
        self._hinted.wait(rpc.REPORT_INTERVAL)
        self._hinted.clear()
        try:
            self._pulled = self._arrivals.begin_pull(), self._server.pull()
        except Exception:
            self._hinted.set()
            raise
        self._woken.set()

    def _supervise(self) -> None:
        datapath, name = f"datapath_type={cfg.CONF.OVS.datapath_type}", self._switch.bridge
        self._switch.vsctl(
            "--may-exist", "add-br", name, "--", "set", "Bridge", name, datapath, "fail_mode=secure"
        )
        with self._programs() as programs:
            chains = Chains(
                cfg.CONF.host, self._switch, self._analyses, self._integration, programs
            )
            while threading.main_thread().is_alive():
                self._woken.clear()
                try:
                    with self._changing:
                        self._round(chains)
                except (InputError, OSError) as error:
                    LOG.warning("port chains stay as they are: %s", error)
                self._woken.wait(_TICK)

    @contextmanager
    def _programs(self) -> Iterator[Programs]:
        switch, wake = self._switch, self._woken.set
        if self._settings.backend == "odl":
            from sfc_nfp.neutron.agent.following import Following

            with Following(
                cfg.CONF.host, switch, self._settings, self._changing, wake
            ) as following:
                yield following
        else:
            link.disconnect(switch)  # The host may have followed OpenDaylight before.
            with Supervisor(switch, self._settings) as supervisor:
                yield Direct(supervisor, wake)

    def _round(self, chains: Chains) -> None:
        pull, described = self._pulled or (0, {})
        if pull and chains.sync(described):
            self._arrivals.settle(pull, chains.hooked)
            self._reports.publish(chains.states(), {i: each.name for i, each in described.items()})


def _repeat(step: Callable[[], None], failing: str) -> None:
    while threading.main_thread().is_alive():
        try:
            step()
        except (InputError, OSError, MessagingException) as error:
            LOG.warning("%s: %s", failing, error)
            time.sleep(_TICK)
        except Exception:
            LOG.exception("%s", failing)
            time.sleep(_PAUSE_AFTER_A_FAULT)
