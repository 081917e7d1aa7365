package org.sfcnfp.odl;

import java.util.Collection;
import java.util.List;
import org.opendaylight.yang.gen.v1.urn.sfc.nfp.chains.rev270104.Chains;
import org.opendaylight.yang.gen.v1.urn.sfc.nfp.supervisor.rev270104.FetchInput;
import org.opendaylight.yangtools.yang.common.QName;
import org.opendaylight.yangtools.yang.data.api.YangInstanceIdentifier;
import org.opendaylight.yangtools.yang.data.api.YangInstanceIdentifier.NodeIdentifier;
import org.opendaylight.yangtools.yang.data.api.schema.MapEntryNode;
import org.opendaylight.yangtools.yang.data.tree.api.DataTreeCandidateNode;
import org.opendaylight.yangtools.yang.data.tree.api.ModificationType;

/** Names and places in the two YANG modules. */
final class Model {
    static final QName CHAINS = Chains.QNAME;
    static final QName CHAIN = chains("chain");
    static final QName NAME = chains("name");
    static final YangInstanceIdentifier ROOT = YangInstanceIdentifier.of(CHAINS);

    private Model() {
    }

    static QName chains(final String name) {
        return QName.create(CHAINS, name);
    }

    static QName supervisor(final String name) {
        return QName.create(FetchInput.QNAME, name);
    }

    /** The entries of the list of chains that a change of {@link #ROOT} has touched. */
    static Collection<DataTreeCandidateNode> touched(final DataTreeCandidateNode root) {
        return root.childNodes().stream()
            .filter(list -> list.name().equals(new NodeIdentifier(CHAIN)))
            .flatMap(list -> list.modificationType() == ModificationType.UNMODIFIED
                ? List.<DataTreeCandidateNode>of().stream() : list.childNodes().stream())
            .filter(entry -> entry.modificationType() != ModificationType.UNMODIFIED)
            .toList();
    }

    static String name(final DataTreeCandidateNode entry) {
        final var node = entry.dataAfter() == null ? entry.dataBefore() : entry.dataAfter();
        return (String) ((MapEntryNode) node).name().getValue(NAME);
    }
}
