package org.sfcnfp.odl;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** The planner's verdicts. They outlast a write, so that one which is sent again gets further. */
final class Checks {
    /** By digest. */
    private final Cache<String, CompletableFuture<?>> known =
        CacheBuilder.newBuilder().maximumSize(65_536).expireAfterAccess(Duration.ofMinutes(10)).build();
    private final Function<String, CompletableFuture<?>> planner;

    Checks(final Function<String, CompletableFuture<?>> planner) {
        this.planner = planner;
    }

    /** It fails as soon as one does. A failure is given once, since it may have been the planner's own. */
    CompletableFuture<Void> of(final Collection<Stored> chains) {
        final var verdict = new CompletableFuture<Void>();
        final var all = new ArrayList<CompletableFuture<?>>();
        for (var chain : chains) {
            final var digest = chain.digest();
            final var check = known.asMap().computeIfAbsent(digest, key -> planner.apply(chain.text()));
            all.add(check.whenComplete((_, failure) -> {
                if (failure != null && !verdict.isDone()) {
                    known.invalidate(digest);
                    verdict.completeExceptionally(failure);
                }
            }));
        }
        CompletableFuture.allOf(all.toArray(CompletableFuture<?>[]::new)).thenRun(() -> verdict.complete(null));
        return verdict;
    }
}
