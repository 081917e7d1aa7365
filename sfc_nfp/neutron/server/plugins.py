"""networking-sfc's two service plug-ins, with our resources, and refusals that reach the user."""

from collections.abc import Callable
from typing import Any

from networking_sfc.db.flowclassifier_db import FlowClassifier
from networking_sfc.services.flowclassifier import plugin as stock_classifier
from neutron import policy
from neutron.api import extensions as neutron_extensions
from neutron_lib import exceptions
from neutron_lib import rpc as neutron_rpc
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.context import Context
from neutron_lib.db import api as db_api
from oslo_config import cfg

from sfc_nfp.neutron import rpc
from sfc_nfp.neutron.server import (
    admission,
    agents,
    catalogue,
    definition,
    extensions,
    hints,
    options,
)
from sfc_nfp.neutron.server.courier import Courier
from sfc_nfp.neutron.server.mended import Mended, listing
from sfc_nfp.neutron.server.plans import Plans
from sfc_nfp.neutron.server.profiles import Profiles
from sfc_nfp.odl.client import Client

_DESCRIBED = (
    *("mac_address", "fixed_ips", "device_owner", "port_security_enabled"),
    *("binding:host_id", "binding:vif_type", "allowed_address_pairs"),
)


def _only_driver(manager: Any, group: str) -> Any:
    """It takes the manager's place, which turns whatever a driver raises into a 500."""
    if list(manager.drivers) != ["nfp"]:
        raise cfg.Error(f"the nfp service plug-ins need [{group}] drivers = nfp, and no other")
    return manager.drivers["nfp"].obj


def _for_members[P](*nouns: str) -> Callable[[P], P]:
    """The stock policy lets a reader delete a chain, and so lead traffic past its functions."""

    def guarded(stock: Callable[..., Any]) -> Callable[..., Any]:
        def change(self: object, context: Context, *more: Any, **keys: Any) -> Any:
            policy.enforce(context, "update_sfc_resource", {"project_id": context.project_id})
            return stock(self, context, *more, **keys)

        return change

    def decorate(plugin: P) -> P:
        for name in (f"{verb}_{n}" for n in nouns for verb in ("create", "update", "delete")):
            setattr(plugin, name, guarded(getattr(plugin, name)))
        return plugin

    return decorate


@_for_members("flow_classifier")
class FlowClassifierPlugin(stock_classifier.FlowClassifierPlugin):
    get_flow_classifiers = listing(
        stock_classifier.FlowClassifierPlugin.get_flow_classifiers, FlowClassifier.l7_parameters
    )

    def __init__(self) -> None:
        super().__init__()
        self.driver_manager: Any = _only_driver(self.driver_manager, "flowclassifier")


@registry.has_registry_receivers
@_for_members("port_pair", "port_pair_group", "port_chain", "service_graph")
class SfcPlugin(Profiles, Plans, Mended):
    supported_extension_aliases = (*Mended.supported_extension_aliases, definition.ALIAS)

    def __init__(self) -> None:
        options.register()
        neutron_extensions.append_api_extensions_path(extensions.__path__)
        super().__init__()
        self.driver_manager: Any = _only_driver(self.driver_manager, "sfc")
        self._odl = Client.of(cfg.CONF.sfc_nfp) if options.uses_odl() else None

    def start_rpc_listeners(self) -> list[Any]:
        courier = Courier(self._odl) if self._odl else None
        if courier:
            courier.start()
        connection = neutron_rpc.Connection()
        connection.create_consumer(
            rpc.SERVER_TOPIC, [agents.Endpoint(courier.wake if courier else None)]
        )
        return connection.consume_in_threads()

    @registry.receives(resources.PORT, [events.BEFORE_DELETE])
    def _keep_port(self, resource: str, event: str, trigger: object, payload: Any) -> None:
        context, port_id = payload.context, payload.resource_id
        with db_api.CONTEXT_READER.using(context):
            users = {
                "port pair": admission.pairs_with_ports(context, [port_id]),
                "flow classifier": admission.classifiers_with_port(context, port_id),
            }
        for noun, ids in users.items():
            if ids:
                raise exceptions.ServicePortInUse(
                    port_id=port_id, reason=f"{noun} {ids[0]} uses it"
                )

    @registry.receives(resources.PORT, [events.AFTER_UPDATE])
    def _follow_port(self, resource: str, event: str, trigger: object, payload: Any) -> None:
        before, after = payload.states[0] or {}, payload.latest_state
        if any(before.get(key) != after.get(key) for key in _DESCRIBED):
            with db_api.CONTEXT_READER.using(payload.context):
                chain_ids = catalogue.chains_with_ports(payload.context.session, [after["id"]])
            hints.hint(payload.context, chain_ids)
