"""The `nfp` extension of Neutron's Open vSwitch agent. One thread of its own does all the work."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from neutron_lib.agent import l2_extension
from oslo_config import cfg
from oslo_log import log
from oslo_messaging import MessagingException

from nfp_analyzer.errors import InputError
from sfc_nfp import settings
from sfc_nfp.neutron import rpc
from sfc_nfp.neutron.agent.chains import Chains
from sfc_nfp.neutron.agent.hooks import COOKIE
from sfc_nfp.neutron.agent.integration import Integration
from sfc_nfp.neutron.description import PortChain, Report
from sfc_nfp.supervisor.supervisor import Supervisor
from sfc_nfp.switch.client import Switch

LOG = log.getLogger(__name__)

_TICK = 0.5
_COUNT_SECONDS = 10
_PLUG_PATIENCE = 30


class Extension(l2_extension.L2AgentExtension):
    def __init__(self) -> None:
        """This runs before the agent lets br-int forward, which after a reboot has no hooks."""
        for group, options in settings.list_opts():
            cfg.CONF.register_opts(options, group)
        self._settings = found = settings.read(cfg.CONF)
        self._switch = Switch(found.ovs_rundir, found.bridge, found.ovs_timeout)
        switch = Switch(
            found.ovs_rundir, cfg.CONF.OVS.integration_bridge, found.ovs_timeout, "OpenFlow13"
        )
        self._integration = Integration(switch, cfg.CONF.host, found.state_path)
        self._hinted = threading.Event()
        self._rounds = threading.Condition()
        self._plugged: Mapping[str, int] = {}
        """The ports that the last round with the server's word has seen."""
        self._described: Mapping[str, PortChain] | None = None
        self._reported: Mapping[str, Report] = {}
        self._pull_at = self._count_at = 0.0
        with suppress(InputError):  # On a new host there is no br-int yet.
            self._integration.restore()

    def consume_api(self, agent_api: Any) -> None:
        # With a cookie that is the same at every start, the agent's clean-up spares the hooks.
        agent_api.request_int_br().set_agent_uuid_stamp(COOKIE)
        # After a switch restart the agent lets br-int forward first, and calls extensions last.
        forward = agent_api.br_int.setup_default_table

        def hook_then_forward(*arguments: object, **options: object) -> None:
            self._integration.restore()
            forward(*arguments, **options)

        agent_api.br_int.setup_default_table = hook_then_forward

    def initialize(self, connection: Any, driver_type: str) -> None:
        if driver_type != "ovs":
            raise InputError(f"the nfp extension needs the Open vSwitch agent, not {driver_type}")
        datapath = f"datapath_type={cfg.CONF.OVS.datapath_type}"
        name = self._switch.bridge
        self._switch.vsctl(
            "--may-exist", "add-br", name, "--", "set", "Bridge", name, datapath, "fail_mode=secure"
        )
        self._server = rpc.Server(cfg.CONF.host, self._hinted.set)
        self._server.listen(connection)
        threading.Thread(target=self._work, name="sfc-nfp", daemon=True).start()

    def handle_port(self, context: object, data: Mapping[str, Any]) -> None:
        """The agent lets a new port send only after this, so its hooks are there first."""
        identity, number = data["port_id"], data["vif_port"].ofport
        if self._plugged.get(identity) != number:
            with self._rounds:
                self._hinted.set()
                if not self._rounds.wait_for(
                    lambda: self._plugged.get(identity) == number, _PLUG_PATIENCE
                ):
                    LOG.warning("port %s is wired before its port chains are known", identity)

    def delete_port(self, context: object, data: Mapping[str, Any]) -> None:
        self._hinted.set()

    def handle_switch_restart(self) -> None:
        self._hinted.set()

    def _work(self) -> None:
        while threading.main_thread().is_alive():
            try:
                with Supervisor(self._switch, self._settings) as supervisor:
                    chains = Chains(
                        cfg.CONF.host, self._settings.host(), self._integration, supervisor
                    )
                    while threading.main_thread().is_alive():
                        self._round(chains)
                        self._hinted.wait(_TICK)
            except Exception:
                LOG.exception("port chains stay as they are, and are looked at again")
                time.sleep(_COUNT_SECONDS)

    def _round(self, chains: Chains) -> None:
        pulled = self._pull()
        if self._described is None:
            return
        try:
            chains.sync(self._described)
            if pulled:
                with self._rounds:
                    self._plugged = chains.ports.plugged
                    self._rounds.notify_all()
            self._report(chains)
        except (InputError, OSError, MessagingException) as error:
            LOG.warning("port chains stay as they are: %s", error)
            self._pull_at = 0.0

    def _pull(self) -> bool:
        if not self._hinted.is_set() and time.monotonic() < self._pull_at:
            return False
        self._hinted.clear()
        try:
            self._described = self._server.pull()
        except MessagingException as error:
            LOG.warning("the server did not say which port chains to run: %s", error)
            self._pull_at = 0.0
            return False
        self._pull_at = time.monotonic() + rpc.REPORT_INTERVAL
        return True

    def _report(self, chains: Chains) -> None:
        """A change goes out at once. Counters take longer to read, and wait for a quiet moment."""
        states = chains.states()
        if changed := [each for i, each in states.items() if each != self._reported.get(i)]:
            self._server.report(changed)
            self._count_at = min(self._count_at, time.monotonic() + 1)
        self._reported = states
        if states and time.monotonic() > self._count_at:
            self._server.report(chains.with_counters(states))
            self._count_at = time.monotonic() + _COUNT_SECONDS
