"""The `nfp` drivers. They keep nothing of their own: they admit a change, then hint at it."""

from typing import Any

from networking_sfc.db import flowclassifier_db, sfc_db
from networking_sfc.extensions import flowclassifier
from networking_sfc.services.flowclassifier.drivers.base import FlowClassifierDriverBase
from networking_sfc.services.sfc.drivers.base import SfcDriverBase
from neutron_lib.context import Context
from neutron_lib.db import api as db_api
from oslo_config import cfg

from sfc_nfp.neutron import service_graph, support
from sfc_nfp.neutron.server import admission, catalogue, hints


def _require_plugin(name: str, stock: str) -> None:
    if not any(each == name or each.startswith("sfc_nfp.") for each in cfg.CONF.service_plugins):
        raise cfg.Error(f"the nfp driver needs {name} in service_plugins, in place of {stock}")


def _request(change: Any) -> Context:
    return change._plugin_context


def _differs(change: Any, *keys: str) -> bool:
    return any(change.current[key] != change.original[key] for key in keys)


def _members(change: Any) -> set[str]:
    links = change.current["port_chains"]
    return {*links, *(each for below in links.values() for each in below)}


def _nothing(driver: object, change: object) -> None:
    """For a resource that is in no chain at that moment, or of which only the name can change."""


class SfcDriver(SfcDriverBase):
    create_port_pair = update_port_pair = delete_port_pair = _nothing
    create_port_pair_group = delete_port_pair_group = _nothing

    def initialize(self) -> None:
        _require_plugin("nfp_sfc", "sfc")

    def create_port_pair_precommit(self, change: Any) -> None:
        context, pair = _request(change), change.current
        admission.own_ports(context, pair["project_id"], (pair["ingress"], pair["egress"]))
        admission.refuse(support.against_pair(catalogue.pair(context.session, pair["id"])))
        admission.unshared_ports(context, pair)

    def create_port_pair_group_precommit(self, change: Any) -> None:
        context, group = _request(change), change.current
        admission.same_project(context, group["project_id"], sfc_db.PortPair, group["port_pairs"])
        [described] = catalogue.groups(context.session, [group["id"]]).values()
        admission.refuse(support.against_group(described))

    def update_port_pair_group_precommit(self, change: Any) -> None:
        if _differs(change, "port_pairs"):
            self.create_port_pair_group_precommit(change)
            context = _request(change)
            admission.chains(
                context, catalogue.chains_with_groups(context.session, [change.current["id"]])
            )

    def update_port_pair_group(self, change: Any) -> None:
        hints.hint(_request(change), groups=[change.current["id"]])

    def create_port_chain_precommit(self, change: Any) -> None:
        context, chain = _request(change), change.current
        for model, key in (
            (sfc_db.PortPairGroup, "port_pair_groups"),
            (flowclassifier_db.FlowClassifier, "flow_classifiers"),
        ):
            admission.same_project(context, chain["project_id"], model, chain[key])
        mates = admission.chains(context, catalogue.graph_mates(context.session, [chain["id"]]))
        admission.unambiguous(context, next(each for each in mates if each.id == chain["id"]))

    def update_port_chain_precommit(self, change: Any) -> None:
        if _differs(change, "port_pair_groups", "flow_classifiers"):
            self.create_port_chain_precommit(change)

    def create_port_chain(self, change: Any) -> None:
        versions = filter(None, (change.current, change.original))
        groups = {group for each in versions for group in each["port_pair_groups"]}
        hints.hint(_request(change), [change.current["id"]], groups)

    update_port_chain = delete_port_chain_postcommit = create_port_chain
    delete_port_chain = _nothing

    def create_service_graph_precommit(self, change: Any) -> None:
        context, members = _request(change), _members(change)
        admission.same_project(context, change.current["project_id"], sfc_db.PortChain, members)
        chains = admission.chains(context, members)
        admission.refuse([service_graph.refusal(change.current["port_chains"], chains)])

    def create_service_graph_postcommit(self, change: Any) -> None:
        hints.hint(_request(change), _members(change))

    delete_service_graph_postcommit = create_service_graph_postcommit


class FlowClassifierDriver(FlowClassifierDriverBase):
    create_flow_classifier = update_flow_classifier = _nothing

    def initialize(self) -> None:
        _require_plugin("nfp_flow_classifier", "flow_classifier")

    def create_flow_classifier_precommit(self, change: Any) -> None:
        context, classifier = _request(change), change.current
        ends = classifier["logical_source_port"], classifier["logical_destination_port"]
        admission.own_ports(context, classifier["project_id"], ends)
        [described] = catalogue.classifiers(context.session, [classifier["id"]]).values()
        admission.refuse(support.against_classifier(described))

    def delete_flow_classifier(self, change: Any) -> None:
        context, identity = _request(change), change.current["id"]
        key = sfc_db.ChainClassifierAssoc.flowclassifier_id
        with db_api.CONTEXT_READER.using(context):
            if catalogue.rows(context.session, key, [identity]):
                raise flowclassifier.FlowClassifierInUse(id=identity)
