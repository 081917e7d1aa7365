package org.sfcnfp.odl;

import com.google.gson.JsonObject;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import org.opendaylight.mdsal.common.api.LogicalDatastoreType;
import org.opendaylight.mdsal.dom.api.DOMDataBroker;
import org.opendaylight.mdsal.dom.api.DOMNotification;
import org.opendaylight.mdsal.dom.api.DOMNotificationPublishService;
import org.opendaylight.yangtools.yang.common.QName;
import org.opendaylight.yangtools.yang.data.api.YangInstanceIdentifier.NodeIdentifier;
import org.opendaylight.yangtools.yang.data.api.YangInstanceIdentifier.NodeIdentifierWithPredicates;
import org.opendaylight.yangtools.yang.data.api.schema.ContainerNode;
import org.opendaylight.yangtools.yang.data.spi.node.ImmutableNodes;
import org.opendaylight.yangtools.yang.model.api.stmt.SchemaNodeIdentifier.Absolute;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Writes the chains' status to the operational datastore, and announces events. For one thread. */
final class Display {
    private static final Logger LOG = LoggerFactory.getLogger(Display.class);
    private static final LogicalDatastoreType STORE = LogicalDatastoreType.OPERATIONAL;
    private static final QName EVENT = Model.chains("chain-event");

    private record Event(ContainerNode getBody) implements DOMNotification {
        @Override
        public Absolute getType() {
            return Absolute.of(EVENT);
        }
    }

    private final Map<String, String> states = new HashMap<>();
    private final Set<String> unwritten = new HashSet<>();
    private final DOMDataBroker broker;
    private final DOMNotificationPublishService notifications;
    private final Json json;

    Display(final DOMDataBroker broker, final DOMNotificationPublishService notifications, final Json json) {
        this.broker = broker;
        this.notifications = notifications;
        this.json = json;
    }

    /** It waits for the datastore. What that refuses is written again at the next call. */
    void show(final Set<String> chains, final Function<String, Optional<JsonObject>> status) {
        unwritten.addAll(chains);
        if (unwritten.isEmpty()) {
            return;
        }
        final var events = new ArrayList<JsonObject>();
        final var transaction = broker.newWriteOnlyTransaction();
        for (var name : unwritten) {
            final var key = NodeIdentifierWithPredicates.of(Model.CHAIN, Model.NAME, name);
            final var entry = Model.ROOT.node(Model.CHAIN).node(key);
            final var now = status.apply(name);
            transaction.merge(STORE, Model.ROOT, parents(key));
            now.ifPresentOrElse(
                each -> transaction.put(STORE, entry.node(Model.chains("status")),
                    json.node("status", each, Model.CHAINS, Model.CHAIN)),
                () -> transaction.delete(STORE, entry));
            final var state = now.map(each -> Json.text(each, "state")).orElse("");
            if (!state.equals(states.getOrDefault(name, ""))) {
                final var text = now.map(each -> Json.text(each, "reason")).orElse("it is deleted");
                events.add(Json.leaves("chain", name, "kind", "state", "state", state, "text", text));
                states.compute(name, (_, _) -> state.isEmpty() ? null : state);
            }
        }
        try {
            transaction.commit().get();
            unwritten.clear();
        } catch (ExecutionException e) {
            LOG.warn("Cannot write the status of {}", unwritten, e);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        events.forEach(this::announce);
    }

    private static ContainerNode parents(final NodeIdentifierWithPredicates key) {
        final var entry = ImmutableNodes.newMapEntryBuilder().withNodeIdentifier(key)
            .withChild(ImmutableNodes.leafNode(Model.NAME, key.getValue(Model.NAME))).build();
        return ImmutableNodes.newContainerBuilder().withNodeIdentifier(new NodeIdentifier(Model.CHAINS))
            .withChild(ImmutableNodes.newSystemMapBuilder().withNodeIdentifier(new NodeIdentifier(Model.CHAIN))
                .withChild(entry).build())
            .build();
    }

    /** Every leaf of the notification is text. */
    void announce(final JsonObject event) {
        final var body = ImmutableNodes.newContainerBuilder().withNodeIdentifier(new NodeIdentifier(EVENT));
        for (var leaf : event.keySet()) {
            body.withChild(ImmutableNodes.leafNode(Model.chains(leaf), Json.text(event, leaf)));
        }
        notifications.offerNotification(new Event(body.build()));
    }
}
