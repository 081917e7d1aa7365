package org.sfcnfp.odl;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.UUID;
import org.opendaylight.yangtools.yang.common.ErrorTag;

/** The stored chains, the switches, and what each has said of each. For one thread. */
final class Fleet {
    static final Duration SILENCE = Duration.ofSeconds(20);

    /** In the model's order, where the later one wins. */
    enum State { ACTIVE, DEGRADED, PENDING, UNKNOWN, ERROR, DELETING }

    private static final class Switch {
        private final String name;
        private final String node;
        private final Map<String, JsonObject> reports = new HashMap<>();
        private String session = UUID.randomUUID().toString();
        private Instant heard;
        private boolean silent;

        Switch(final String name, final String node) {
            this.name = name;
            this.node = node;
        }

        boolean isCalled(final String label) {
            return label.equals(name) || label.equals(node);
        }

        boolean runs(final Stored chain) {
            return chain != null && (chain.switches().isEmpty() || chain.switches().stream().anyMatch(this::isCalled));
        }
    }

    private final Map<String, Stored> chains = new TreeMap<>();
    private final Map<String, Switch> switches = new TreeMap<>();
    private final Set<String> connected = new HashSet<>();
    private final Set<String> changed = new HashSet<>();
    private long writes;

    Optional<Stored> chain(final String name) {
        return Optional.ofNullable(chains.get(name));
    }

    /** A text that comes back is a new order: the switch may be half way to another. */
    void store(final String name, final Optional<Stored> chain) {
        if (!chain.map(Stored::text).equals(chain(name).map(Stored::text))) {
            chains.compute(name, (_, _) -> chain.map(each -> each.numbered(++writes)).orElse(null));
            changed.add(name);
        }
    }

    /** A switch that connects may have restarted, so nothing that was said of it holds. */
    void connect(final String node, final boolean now) {
        changed.addAll(chains.keySet());
        if (!now) {
            connected.remove(node);
            return;
        }
        connected.add(node);
        for (var each : switches.values()) {
            if (each.node.equals(node)) {
                each.session = UUID.randomUUID().toString();
                each.reports.replaceAll((_, _) -> new JsonObject());
            }
        }
    }

    /** A supervisor has called. A name passes to another switch once its holder has gone. */
    void hear(final String name, final String node, final Instant now) throws Refusal {
        final var holder = switches.get(name);
        if (holder != null && !holder.node.equals(node) && !holder.silent && connected.contains(holder.node)) {
            throw new Refusal(ErrorTag.IN_USE, "the switch " + holder.node + " is already called " + name);
        }
        for (var each : switches.values()) {
            // Bundles are addressed by that id, so one switch would get the other's.
            if (each.node.equals(node) && !each.name.equals(name) && !each.silent) {
                throw new Refusal(ErrorTag.IN_USE, "the switch " + each.name + " has the same datapath id");
            }
        }
        for (var each : List.copyOf(switches.values())) {
            if (each.name.equals(name) != each.node.equals(node)) {
                changed.addAll(switches.remove(each.name).reports.keySet());
            }
        }
        final var calling = switches.computeIfAbsent(name, key -> new Switch(name, node));
        if (calling.heard == null || calling.silent) {
            changed.addAll(chains.keySet());
        }
        calling.heard = now;
        calling.silent = false;
    }

    void age(final Instant now) {
        for (var each : switches.values()) {
            if (!each.silent && each.heard.plus(SILENCE).isBefore(now)) {
                each.silent = true;
                changed.addAll(chains.keySet());
            }
        }
    }

    /** Of a switch that has just been heard. */
    void report(final String name, final JsonObject report) {
        if (!switches.get(name).session.equals(Json.text(report, "session"))) {
            return;
        }
        final var reports = switches.get(name).reports;
        final var present = Set.copyOf(Json.texts(report, "present"));
        reports.keySet().stream().filter(chain -> !present.contains(chain)).forEach(changed::add);
        reports.keySet().retainAll(present);
        for (var each : Json.items(report, "chains")) {
            final var chain = Json.text(each.getAsJsonObject(), "name");
            reports.put(chain, each.getAsJsonObject());
            changed.add(chain);
        }
    }

    /** What a switch is to run. Nothing if another has taken its name. */
    Optional<JsonObject> orders(final String name, final String node, final Collection<String> known) {
        final var asking = switches.get(name);
        if (asking == null || !asking.node.equals(node)) {
            return Optional.empty();
        }
        final var listed = new JsonArray();
        final var essence = new StringBuilder(asking.session).append(connected.contains(node));
        chains.forEach((chain, stored) -> {
            if (asking.runs(stored)) {
                final var text = known.contains(stored.digest()) ? "" : stored.text();
                listed.add(Json.leaves("name", chain, "digest", stored.digest(), "text", text));
                essence.append(stored.digest());
            }
        });
        final var orders = Json.leaves("session", asking.session, "seen", Stored.digest(essence.toString()));
        orders.addProperty("connected", connected.contains(node));
        orders.add("chains", listed);
        return Optional.of(orders);
    }

    /** The chains whose status may have changed since the last call. */
    Set<String> takeChanged() {
        final var taken = Set.copyOf(changed);
        changed.clear();
        return taken;
    }

    /** Nothing once the chain is neither stored nor in any switch. */
    Optional<JsonObject> status(final String name) {
        final var chain = chains.get(name);
        final var places = new ArrayList<JsonObject>();
        for (var each : switches.values()) {
            if (each.runs(chain)) {
                places.add(place(each, chain, each.reports.get(name)));
            } else if (each.reports.containsKey(name)) {
                places.add(standing(each.name, chain == null ? State.DELETING : State.PENDING,
                    "it still has the program"));
            }
        }
        if (chain == null) {
            return places.isEmpty() ? Optional.empty() : Optional.of(summary(places));
        }
        for (var label : chain.switches()) {
            if (switches.values().stream().noneMatch(each -> each.isCalled(label))) {
                places.add(standing(label, State.PENDING, "its supervisor has not called"));
            }
        }
        final var status = summary(places);
        if (!chain.revision().isEmpty()) {
            status.addProperty("revision", chain.revision());
        }
        return Optional.of(status);
    }

    private JsonObject place(final Switch where, final Stored chain, final JsonObject report) {
        if (where.silent) {
            return standing(where.name, State.UNKNOWN, "its supervisor has stopped reporting");
        }
        final boolean linked = connected.contains(where.node);
        if (report == null || !report.has("state") || !chain.digest().equals(Json.text(report, "digest"))) {
            return standing(where.name, State.PENDING,
                linked ? "it has not confirmed this configuration yet" : "it is not connected");
        }
        final var place = new JsonObject();
        place.asMap().putAll(report.asMap());
        place.remove("digest");
        place.addProperty("name", where.name);
        if (!linked && state(place) == State.ACTIVE) {
            place.asMap().putAll(standing(where.name, State.DEGRADED, "it is not connected").asMap());
        }
        return place;
    }

    private static JsonObject summary(final List<JsonObject> places) {
        final var status = places.stream().max(Comparator.comparing(Fleet::state))
            .map(worst -> Json.leaves("state", state(worst).name(), "reason",
                worst.has("reason") ? Json.text(worst, "name") + ": " + Json.text(worst, "reason") : ""))
            .orElseGet(() -> Json.leaves("state", State.PENDING.name(), "reason", "no supervisor has called"));
        final var listed = new JsonArray();
        places.forEach(listed::add);
        status.add("switch", listed);
        return status;
    }

    private static JsonObject standing(final String name, final State state, final String reason) {
        return Json.leaves("name", name, "state", state.name(), "reason", reason);
    }

    private static State state(final JsonObject place) {
        return State.valueOf(Json.text(place, "state"));
    }
}
