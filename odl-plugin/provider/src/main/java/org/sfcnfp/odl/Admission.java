package org.sfcnfp.odl;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import com.google.common.util.concurrent.FluentFuture;
import com.google.common.util.concurrent.Futures;
import com.google.common.util.concurrent.ListenableFuture;
import com.google.common.util.concurrent.SettableFuture;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.opendaylight.mdsal.common.api.PostCanCommitStep;
import org.opendaylight.mdsal.common.api.PostPreCommitStep;
import org.opendaylight.mdsal.dom.api.DOMDataTreeCandidate;
import org.opendaylight.mdsal.dom.api.DOMDataTreeChangeListener;
import org.opendaylight.mdsal.dom.api.DOMDataTreeCommitCohort;
import org.opendaylight.yangtools.yang.common.ErrorTag;
import org.opendaylight.yangtools.yang.data.api.schema.MapEntryNode;
import org.opendaylight.yangtools.yang.data.api.schema.NormalizedNode;
import org.opendaylight.yangtools.yang.data.tree.api.DataTreeCandidate;
import org.opendaylight.yangtools.yang.model.api.EffectiveModelContext;

/**
 * Lets into the datastore only chains that the planner accepts, and tells the ledger of them
 * before their writer gets an answer. As a listener, it tells of those that were there already.
 */
final class Admission implements DOMDataTreeCommitCohort, DOMDataTreeChangeListener {
    /** The datastore gives a cohort 5 s. */
    private static final long PATIENCE_MILLIS = 4000;

    /** By digest. A check that outlasts one write is there for the next. */
    private final Cache<String, CompletableFuture<JsonObject>> checks =
        CacheBuilder.newBuilder().maximumSize(2048).expireAfterWrite(Duration.ofMinutes(10)).build();
    private final Json json;
    private final Planner planner;
    private final Ledger ledger;

    Admission(final Json json, final Planner planner, final Ledger ledger) {
        this.json = json;
        this.planner = planner;
        this.ledger = ledger;
    }

    @Override
    public FluentFuture<PostCanCommitStep> canCommit(final Object txId, final EffectiveModelContext schema,
            final Collection<DOMDataTreeCandidate> candidates) {
        final Map<String, Optional<Stored>> written = new HashMap<>();
        final var verdicts = new ArrayList<CompletableFuture<?>>();
        for (var candidate : candidates) {
            for (var entry : Model.touched(candidate.getRootNode())) {
                final var before = stored(entry.dataBefore());
                final var after = stored(entry.dataAfter());
                written.put(Model.name(entry), after);
                if (after.isPresent() && !after.equals(before)) {
                    verdicts.add(check(after.orElseThrow(), before));
                }
            }
        }
        final SettableFuture<PostCanCommitStep> answer = SettableFuture.create();
        CompletableFuture.allOf(verdicts.toArray(CompletableFuture<?>[]::new))
            .orTimeout(PATIENCE_MILLIS, TimeUnit.MILLISECONDS)
            .whenComplete((done, failure) -> {
                if (failure == null) {
                    answer.set(new Steps(() -> ledger.commit(written)));
                } else {
                    answer.setException(failure.getCause() instanceof Refusal refusal ? refusal
                        : new Refusal(ErrorTag.IN_USE, "its rules are still being checked; send it again"));
                }
            });
        return FluentFuture.from(answer);
    }

    @Override
    public void onInitialData() {
        ledger.find(Map.of());
    }

    @Override
    public void onDataTreeChanged(final List<DataTreeCandidate> changes) {
        final Map<String, Optional<Stored>> found = new HashMap<>();
        for (var change : changes) {
            for (var entry : Model.touched(change.getRootNode())) {
                if (!ledger.hasCommitted(Model.name(entry))) {
                    found.put(Model.name(entry), stored(entry.dataAfter()));
                }
            }
        }
        ledger.find(found);
    }

    private CompletableFuture<?> check(final Stored chain, final Optional<Stored> before) {
        if (before.filter(chain::isOlderThan).isPresent()) {
            return CompletableFuture.failedFuture(new Refusal(ErrorTag.RESOURCE_DENIED,
                "the stored chain has a later sequence, " + before.orElseThrow().sequence()));
        }
        // A failure is given once, since it may have been the planner's and not the chain's.
        final var earlier = checks.getIfPresent(chain.digest());
        if (earlier != null && earlier.isDone()) {
            checks.invalidate(chain.digest());
        }
        if (earlier != null) {
            return earlier;
        }
        final var started = planner.ask("check", chain.text(), new JsonObject());
        final long began = System.nanoTime();
        checks.put(chain.digest(), started);
        started.whenComplete((done, failure) -> {
            if (System.nanoTime() - began < TimeUnit.MILLISECONDS.toNanos(PATIENCE_MILLIS)) {
                checks.invalidate(chain.digest());
            }
        });
        return started;
    }

    private Optional<Stored> stored(final NormalizedNode entry) {
        return Optional.ofNullable((MapEntryNode) entry)
            .map(node -> Stored.of(json.of(node, Model.CHAINS, Model.CHAIN)));
    }

    private record Steps(Supplier<ListenableFuture<?>> work)
            implements PostCanCommitStep, PostPreCommitStep {
        @Override
        public ListenableFuture<? extends PostPreCommitStep> preCommit() {
            return Futures.immediateFuture(this);
        }

        @Override
        public ListenableFuture<?> commit() {
            return work.get();
        }

        @Override
        public ListenableFuture<?> abort() {
            return Futures.immediateVoidFuture();
        }
    }
}
