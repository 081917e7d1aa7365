package org.sfcnfp.odl.openflow;

import com.google.common.collect.Lists;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import org.opendaylight.mdsal.binding.api.RpcService;
import org.opendaylight.openflowjava.protocol.spi.connection.SwitchConnectionProvider;
import org.opendaylight.yang.gen.v1.urn.opendaylight.experimenter.message.service.rev151020.SendExperimenter;
import org.opendaylight.yang.gen.v1.urn.opendaylight.experimenter.message.service.rev151020.SendExperimenterInputBuilder;
import org.opendaylight.yang.gen.v1.urn.opendaylight.flow.transaction.rev150304.SendBarrier;
import org.opendaylight.yang.gen.v1.urn.opendaylight.flow.transaction.rev150304.SendBarrierInputBuilder;
import org.opendaylight.yang.gen.v1.urn.opendaylight.inventory.rev130819.NodeId;
import org.opendaylight.yang.gen.v1.urn.opendaylight.inventory.rev130819.NodeRef;
import org.opendaylight.yang.gen.v1.urn.opendaylight.inventory.rev130819.Nodes;
import org.opendaylight.yang.gen.v1.urn.opendaylight.inventory.rev130819.nodes.Node;
import org.opendaylight.yang.gen.v1.urn.opendaylight.inventory.rev130819.nodes.NodeKey;
import org.opendaylight.yangtools.binding.DataObjectIdentifier;
import org.opendaylight.yangtools.yang.common.RpcResult;

/** Carries encoded messages to a switch as one atomic bundle, through openflowplugin. */
public final class Courier {
    /** Well within openflowplugin's quota of open requests. */
    private static final int WINDOW = 8192;
    private static final long PATIENCE_SECONDS = 20;

    private final Set<Bundle> open = ConcurrentHashMap.newKeySet();
    private final AtomicInteger ids = new AtomicInteger();
    private final SendExperimenter experimenter;
    private final SendBarrier barrier;

    public Courier(final RpcService rpcs, final SwitchConnectionProvider listener) {
        experimenter = rpcs.getRpc(SendExperimenter.class);
        barrier = rpcs.getRpc(SendBarrier.class);
        Codecs.install(listener,
            error -> open.forEach(each -> each.hearError(error)),
            reply -> open.forEach(each -> each.hearReply(reply)));
    }

    /**
     * The switch's error message, or nothing once it has confirmed the commit.
     *
     * <p>openflowplugin sends each message on whichever connection the node has by then. On a later
     * one than was meant, a commit would apply an outdated bundle, or only the end of this one.
     */
    public Optional<byte[]> deliver(final String node, final byte[] encoded, final BooleanSupplier sameConnection)
            throws IOException, InterruptedException {
        final var messages = Frame.split(encoded);
        final var to = new NodeRef(DataObjectIdentifier.builder(Nodes.class)
            .child(Node.class, new NodeKey(new NodeId(node))).build());
        final int id = ids.incrementAndGet();
        final var bundle = new Bundle(id, messages);
        open.add(bundle);
        try {
            // A switch commits the rest of a bundle even if it has refused to add a message.
            for (var window : Lists.partition(messages, WINDOW)) {
                if (!sent(to, Lists.transform(window, message -> new Frame.Add(id, message)))
                        || bundle.refusal().isPresent()) {
                    sent(to, List.of(new Frame.Control(id, Frame.DISCARD)));
                    return Optional.of(refusal(bundle, node + " did not take the whole bundle"));
                }
            }
            if (!sameConnection.getAsBoolean()) {
                sent(to, List.of(new Frame.Control(id, Frame.DISCARD)));
                throw new IOException(node + " has lost the connection that the bundle was for");
            }
            sent(to, List.of(new Frame.Control(id, Frame.COMMIT)));
            return bundle.committed() ? Optional.empty()
                : Optional.of(refusal(bundle, node + " did not confirm the commit"));
        } finally {
            open.remove(bundle);
        }
    }

    private static byte[] refusal(final Bundle bundle, final String otherwise) throws IOException {
        return bundle.refusal().orElseThrow(() -> new IOException(otherwise));
    }

    /** Whether all were sent and drew no error. Every answer has been heard when this returns. */
    private boolean sent(final NodeRef to, final List<? extends Frame> frames) throws InterruptedException {
        final var requests = new ArrayList<Future<? extends RpcResult<?>>>();
        for (var frame : frames) {
            requests.add(experimenter.invoke(
                new SendExperimenterInputBuilder().setNode(to).setExperimenterMessageOfChoice(frame).build()));
        }
        requests.add(barrier.invoke(new SendBarrierInputBuilder().setNode(to).build()));
        try {
            for (var request : requests.reversed()) {
                if (!request.get(PATIENCE_SECONDS, TimeUnit.SECONDS).isSuccessful()) {
                    return false;
                }
            }
            return true;
        } catch (ExecutionException | TimeoutException e) {
            return false;
        }
    }
}
