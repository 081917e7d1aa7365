package org.sfcnfp.odl;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class FleetTest {
    private static final Instant NOW = Instant.EPOCH;
    private static final Stored FIRST = Stored.of(parse("{name: web, revision: one}"));
    private static final Stored SECOND = Stored.of(parse("{name: web, revision: two}"));

    private final Fleet fleet = new Fleet();

    @BeforeEach
    void runOneChainOnOneSwitch() throws Refusal {
        attach("a");
        fleet.store("web", Optional.of(FIRST));
        report("a", "ACTIVE");
        assertEquals("ACTIVE", state());
    }

    @Test
    void reportOfTheLastConfigurationDoesNotCountForTheNext() {
        final var late = reportOf("a", "ACTIVE");
        fleet.store("web", Optional.of(FIRST));
        assertEquals("ACTIVE", state());
        fleet.store("web", Optional.of(SECOND));
        fleet.report("a", late);
        assertEquals("PENDING", state());
        fleet.store("web", Optional.of(FIRST));
        assertEquals("PENDING", state());
        report("a", "ACTIVE");
        assertEquals("ACTIVE", state());
    }

    @Test
    void nothingSaidBeforeReconnectingCounts() {
        final var late = reportOf("a", "ACTIVE");
        fleet.connect("openflow:a", false);
        assertEquals("DEGRADED", state());
        fleet.connect("openflow:a", true);
        fleet.report("a", late);
        assertEquals("PENDING", state());
    }

    @Test
    void theWorstSwitchSpeaksForTheChain() throws Refusal {
        attach("b");
        assertEquals("PENDING", state());
        report("b", "ERROR");
        assertEquals("ERROR", state());
        assertEquals("b: why", Json.text(fleet.status("web").orElseThrow(), "reason"));
    }

    @Test
    void boundChainGoesOnlyToItsSwitchesAndWaitsForAll() throws Refusal {
        attach("b");
        final var bound = Stored.of(parse("{name: web, switches: ['openflow:b', c]}"));
        fleet.store("web", Optional.of(bound));
        assertEquals(List.of(), Json.items(orders("a"), "chains"));
        assertEquals(1, Json.items(orders("b"), "chains").size());
        report("b", "ACTIVE");
        reportNothing("a");
        assertEquals("c: its supervisor has not called", Json.text(fleet.status("web").orElseThrow(), "reason"));
    }

    @Test
    void deletedChainShowsUntilItsFlowsAreGone() {
        fleet.store("web", Optional.empty());
        assertEquals("DELETING", state());
        fleet.takeChanged();
        reportNothing("a");
        assertEquals(Set.of("web"), fleet.takeChanged());
        assertEquals(Optional.empty(), fleet.status("web"));
    }

    @Test
    void nameIsHeldUntilItsSupervisorFallsSilent() throws Refusal {
        assertThrows(Refusal.class, () -> fleet.hear("a", "openflow:other", NOW));
        fleet.age(NOW.plus(Fleet.SILENCE).plusSeconds(1));
        assertEquals("UNKNOWN", state());
        fleet.hear("a", "openflow:other", NOW);
        assertEquals("PENDING", state());
        assertEquals(Optional.empty(), fleet.orders("a", "openflow:a", Set.of()));
    }

    @Test
    void datapathIdIsHeldUntilItsSupervisorFallsSilent() throws Refusal {
        assertThrows(Refusal.class, () -> fleet.hear("clone", "openflow:a", NOW));
        assertEquals("ACTIVE", state());
        fleet.age(NOW.plus(Fleet.SILENCE).plusSeconds(1));
        fleet.hear("renamed", "openflow:a", NOW);
        assertTrue(fleet.orders("renamed", "openflow:a", Set.of()).isPresent());
    }

    @Test
    void ordersChangeWithTheChainsAndLeaveOutKnownText() {
        final var brief = fleet.orders("a", "openflow:a", Set.of(digest())).orElseThrow();
        assertFalse(Json.items(brief, "chains").getFirst().getAsJsonObject().has("text"));
        assertEquals(brief.get("seen"), orders("a").get("seen"));
        fleet.store("web", Optional.of(SECOND));
        assertNotEquals(brief.get("seen"), orders("a").get("seen"));
    }

    @Test
    void sequencesCompareAsUnsignedAndOnlyWhenBothAreGiven() {
        final var low = Stored.of(parse("{sequence: '9'}"));
        final var high = Stored.of(parse("{sequence: '18446744073709551615'}"));
        assertTrue(low.isOlderThan(high));
        assertFalse(high.isOlderThan(low) || low.isOlderThan(low) || FIRST.isOlderThan(high));
    }

    private void attach(final String name) throws Refusal {
        fleet.connect("openflow:" + name, true);
        fleet.hear(name, "openflow:" + name, NOW);
    }

    private JsonObject orders(final String name) {
        return fleet.orders(name, "openflow:" + name, Set.of()).orElseThrow();
    }

    private JsonObject reportOf(final String name, final String state) {
        return parse("{session: %s, present: [web], chains: [{name: web, digest: '%s', state: %s, reason: why}]}"
            .formatted(orders(name).get("session"), digest(), state));
    }

    private void report(final String name, final String state) {
        fleet.report(name, reportOf(name, state));
    }

    private void reportNothing(final String name) {
        fleet.report(name, Json.leaves("session", Json.text(orders(name), "session")));
    }

    private String digest() {
        return fleet.chain("web").orElseThrow().digest();
    }

    private String state() {
        return Json.text(fleet.status("web").orElseThrow(), "state");
    }

    private static JsonObject parse(final String text) {
        return JsonParser.parseString(text).getAsJsonObject();
    }
}
