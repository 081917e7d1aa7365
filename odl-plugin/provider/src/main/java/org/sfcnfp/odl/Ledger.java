package org.sfcnfp.odl;

import com.google.common.util.concurrent.Futures;
import com.google.common.util.concurrent.ListenableFuture;
import com.google.common.util.concurrent.ListeningScheduledExecutorService;
import com.google.common.util.concurrent.MoreExecutors;
import com.google.common.util.concurrent.SettableFuture;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import org.opendaylight.openflowplugin.api.openflow.device.DeviceInfo;
import org.opendaylight.openflowplugin.api.openflow.mastership.MastershipChangeService;
import org.opendaylight.yangtools.yang.common.ErrorTag;

/** The fleet's thread. After each change it answers waiting supervisors, and shows the result. */
final class Ledger implements MastershipChangeService, AutoCloseable {
    private static final Duration LONGEST_WAIT = Duration.ofSeconds(5);
    private static final Duration TICK = Duration.ofSeconds(1);

    private record Waiting(JsonObject asked, Instant until, SettableFuture<JsonObject> answer) {
    }

    private final ListeningScheduledExecutorService thread =
        MoreExecutors.listeningDecorator(Executors.newSingleThreadScheduledExecutor());
    private final Set<String> committed = ConcurrentHashMap.newKeySet();
    private final Map<String, String> connections = new ConcurrentHashMap<>();
    private final List<Waiting> waiting = new ArrayList<>();
    private final Fleet fleet = new Fleet();
    private final Display display;
    /** Until the datastore has been read, a supervisor would take its chains for deleted. */
    private boolean loaded;

    Ledger(final Display display) {
        this.display = display;
        thread.scheduleWithFixedDelay(() -> change(() -> fleet.age(Instant.now())), TICK, TICK);
    }

    static String node(final JsonObject input) {
        return "openflow:" + Json.text(input, "datapath_id");
    }

    /** Done when the chains' status is about what was written. */
    ListenableFuture<?> commit(final Map<String, Optional<Stored>> written) {
        committed.addAll(written.keySet());
        return change(() -> written.forEach(fleet::store));
    }

    boolean hasCommitted(final String chain) {
        return committed.contains(chain);
    }

    /** A listener lags, so its word counts only for chains that no commit has brought. */
    void find(final Map<String, Optional<Stored>> found) {
        change(() -> {
            found.keySet().stream().filter(name -> !hasCommitted(name))
                .forEach(name -> fleet.store(name, found.get(name)));
            loaded = true;
        });
    }

    ListenableFuture<Stored> chain(final String name) {
        return thread.submit(() -> fleet.chain(name)
            .orElseThrow(() -> new Refusal(ErrorTag.DATA_MISSING, "there is no chain " + name)));
    }

    ListenableFuture<JsonObject> fetch(final JsonObject asked) {
        return Futures.transformAsync(called(asked, () -> {
            final var each = new Waiting(asked, Instant.now().plus(LONGEST_WAIT), SettableFuture.create());
            waiting.add(each);
            return each.answer();
        }), answer -> answer, MoreExecutors.directExecutor());
    }

    ListenableFuture<JsonObject> report(final JsonObject report) {
        return called(report, () -> {
            final var name = Json.text(report, "switch");
            fleet.report(name, report);
            for (var event : Json.items(report, "events")) {
                event.getAsJsonObject().addProperty("switch", name);
                display.announce(event.getAsJsonObject());
            }
            return new JsonObject();
        });
    }

    /** Empty without one. It ends before the node's RPCs can reach the next, so it skips the thread. */
    String connection(final String node) {
        return connections.getOrDefault(node, "");
    }

    @Override
    public void onBecomeOwner(final DeviceInfo device) {
        connections.put(device.getNodeId().getValue(), UUID.randomUUID().toString());
        change(() -> fleet.connect(device.getNodeId().getValue(), true));
    }

    @Override
    public void onLoseOwnership(final DeviceInfo device) {
        connections.remove(device.getNodeId().getValue());
        change(() -> fleet.connect(device.getNodeId().getValue(), false));
    }

    @Override
    public void close() {
        thread.shutdownNow();
    }

    private <T> ListenableFuture<T> called(final JsonObject input, final Callable<T> work) {
        return thread.submit(() -> {
            if (!loaded) {
                throw new Refusal(ErrorTag.IN_USE, "OpenDaylight is still starting");
            }
            fleet.hear(Json.text(input, "switch"), node(input), Instant.now());
            final var result = work.call();
            settle();
            return result;
        });
    }

    private ListenableFuture<?> change(final Runnable work) {
        return thread.submit(() -> {
            work.run();
            settle();
        });
    }

    private void settle() {
        waiting.removeIf(this::answered);
        display.show(fleet.takeChanged(), fleet::status);
    }

    private boolean answered(final Waiting each) {
        final var asked = each.asked();
        final var name = Json.text(asked, "switch");
        final var orders = fleet.orders(name, node(asked), Set.copyOf(Json.texts(asked, "known")));
        if (orders.isEmpty()) {
            each.answer().setException(new Refusal(ErrorTag.IN_USE, "another supervisor has replaced " + name));
        } else if (!Json.text(orders.orElseThrow(), "seen").equals(Json.text(asked, "seen"))
                || Instant.now().isAfter(each.until())) {
            each.answer().set(orders.orElseThrow());
        }
        return each.answer().isDone();
    }
}
