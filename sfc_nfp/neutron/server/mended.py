"""networking-sfc's SFC plug-in, less the faults and the slow checks of its database layer."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import Any

from networking_sfc.db import flowclassifier_db, sfc_db
from networking_sfc.extensions import flowclassifier, sfc
from networking_sfc.services.sfc import plugin
from neutron_lib.context import Context
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from sqlalchemy import orm

from sfc_nfp.neutron.server import catalogue

_Classifier, _Steers = flowclassifier_db.FlowClassifier, sfc_db.ChainClassifierAssoc
_Chain, _Group = sfc_db.PortChain, sfc_db.PortPairGroup


@contextmanager
def _loaded(context: Context, filters: Any, *relations: Any) -> Iterator[None]:
    """While these rows are held, the stock code needs no query for each one's relations."""
    with db_api.CONTEXT_READER.using(context):
        query = model_query.get_collection_query(context, relations[0].class_, filters)
        _held = query.options(*map(orm.selectinload, relations)).all()
        yield


def listing(stock: Callable[..., Any], *relations: Any) -> Callable[..., Any]:
    """A stock method that lists resources, and reads those relations of each."""

    def listed(self: object, context: Context, filters: Any = None, *more: Any, **keys: Any) -> Any:
        with _loaded(context, filters, *relations):
            return stock(self, context, filters, *more, **keys)

    return listed


class Mended(plugin.SfcPlugin):
    get_port_chains = listing(
        plugin.SfcPlugin.get_port_chains,
        _Chain.chain_group_associations,
        _Chain.chain_classifier_associations,
        _Chain.chain_parameters,
    )
    get_port_pair_groups = listing(
        plugin.SfcPlugin.get_port_pair_groups, _Group.port_pairs, _Group.port_pair_group_parameters
    )
    get_port_pairs = listing(
        plugin.SfcPlugin.get_port_pairs, sfc_db.PortPair.service_function_parameters
    )
    get_service_graphs = listing(
        plugin.SfcPlugin.get_service_graphs, sfc_db.ServiceGraph.graph_chain_associations
    )

    def create_port_chain(self, context: Context, port_chain: Any) -> Any:
        try:
            return super().create_port_chain(context, port_chain)
        except sfc.PortChainChainIdInConflict:
            # Its message names the other chain, which may be another project's.
            number = port_chain["port_chain"]["chain_id"]
            raise sfc.PortChainChainIdInConflict(chain_id=number, pc_id="(not shown)") from None

    def _setup_chain_group_associations(self, context: Context, chain: Any, ids: list[str]) -> None:
        """Left to itself, a group that stays keeps its old position, whatever the new order."""
        super()._setup_chain_group_associations(context, chain, ids)
        visits = chain.chain_group_associations
        visits.sort(key=lambda each: ids.index(each.portpairgroup_id.lower()))
        visits.reorder()

    def _validate_port_pair_groups(
        self, context: Context, ids: list[str], pc_id: str | None = None
    ) -> None:
        with _loaded(context, None, _Chain.chain_group_associations):
            super()._validate_port_pair_groups(context, ids, pc_id and pc_id.lower())

    @db_api.CONTEXT_READER
    def _validate_flow_classifiers(
        self, context: Context, ids: list[str], pc_id: str | None = None
    ) -> None:
        """In one query, and within each classifier's project even when an administrator asks."""
        ours = [self._get_flow_classifier(context, each) for each in ids]
        query = context.session.query(_Classifier, _Steers.portchain_id).join(_Steers)
        others = query.filter(
            _Classifier.project_id.in_({each.project_id for each in ours}),
            _Steers.portchain_id != (pc_id or ""),
        ).all()
        for other, _ in others:
            if other in ours:
                raise flowclassifier.FlowClassifierInUse(id=other.id)
        conflict = flowclassifier_db.FlowClassifierDbPlugin.flowclassifier_basic_conflict
        for other, chain_id in others:
            for each in ours:
                if conflict(other, each):
                    raise sfc.PortChainFlowClassifierInConflict(
                        fc_id=each.id, pc_id=chain_id, pc_fc_id=other.id
                    )

    @db_api.CONTEXT_READER
    def _any_port_chains_in_a_graph(
        self, context: Context, port_chains: Collection[str] = (), graph_id: str | None = None
    ) -> bool:
        """As the database compares ids, which is in either case, and whoever made the graph."""
        link = sfc_db.GraphChainAssoc
        return any(
            row.service_graph_id != graph_id
            for end in (link.src_chain, link.dst_chain)
            for row in catalogue.rows(context.session, end, list(port_chains))
        )

    def _is_there_a_loop(self, parenthood: Mapping[str, list[str]], *_: object) -> bool:
        """The stock search follows every path, and their number doubles with each diamond."""
        try:
            TopologicalSorter(parenthood).prepare()
        except CycleError:
            return True
        return False
