package org.sfcnfp.odl;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class ChecksTest {
    private static final List<Stored> CHAINS =
        Stream.of("a", "b", "c").map(name -> Stored.of(Json.leaves("name", name))).toList();

    private final List<CompletableFuture<Object>> asked = new ArrayList<>();
    private final Checks checks = new Checks(chain -> {
        asked.add(new CompletableFuture<>());
        return asked.getLast();
    });

    @Test
    void writeThatIsSentAgainChecksNoChainTwice() {
        for (int turn = 0; turn < CHAINS.size(); turn++) {
            assertTrue(checks.of(CHAINS).cancel(false));
            asked.get(turn).complete("fine");
        }
        assertEquals(CompletableFuture.State.SUCCESS, checks.of(CHAINS).state());
        assertEquals(CHAINS.size(), asked.size());
    }

    @Test
    void lateFailureIsGivenOnceAndWaitsForNoOtherChain() {
        final var failure = new IOException("damaged");
        checks.of(CHAINS).cancel(false);
        asked.get(1).completeExceptionally(failure);
        assertSame(failure, checks.of(CHAINS).exceptionNow());
        assertFalse(checks.of(CHAINS).isDone());
        assertEquals(CHAINS.size() + 1, asked.size());
    }
}
