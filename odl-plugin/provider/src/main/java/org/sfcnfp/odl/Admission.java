package org.sfcnfp.odl;

import com.google.common.util.concurrent.FluentFuture;
import com.google.common.util.concurrent.Futures;
import com.google.common.util.concurrent.ListenableFuture;
import com.google.common.util.concurrent.SettableFuture;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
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
    /** Of one write. A longer entry than its journal takes would stop the datastore. */
    private static final long MOST_MIB = 64;

    private final Json json;
    private final Checks checks;
    private final Ledger ledger;

    Admission(final Json json, final Checks checks, final Ledger ledger) {
        this.json = json;
        this.checks = checks;
        this.ledger = ledger;
    }

    @Override
    public FluentFuture<PostCanCommitStep> canCommit(final Object txId, final EffectiveModelContext schema,
            final Collection<DOMDataTreeCandidate> candidates) {
        final long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(PATIENCE_MILLIS);
        final Map<String, Optional<Stored>> written = new HashMap<>();
        final var changed = new ArrayList<Stored>();
        long size = 0;
        for (var candidate : candidates) {
            for (var entry : Model.touched(candidate.getRootNode())) {
                size += entry.dataAfter() == null ? 0 : bytes(entry.dataAfter());
                if (size > MOST_MIB << 20) {
                    return refused(ErrorTag.TOO_BIG, "the chains of one write hold more than " + MOST_MIB + " MiB");
                }
                final var before = stored(entry.dataBefore());
                final var after = stored(entry.dataAfter());
                written.put(Model.name(entry), after);
                if (after.isPresent() && before.filter(after.orElseThrow()::isOlderThan).isPresent()) {
                    return refused(ErrorTag.RESOURCE_DENIED,
                        "the stored chain has a later sequence, " + before.orElseThrow().sequence());
                }
                if (!after.equals(before)) {
                    after.ifPresent(changed::add);
                }
            }
        }
        final SettableFuture<PostCanCommitStep> answer = SettableFuture.create();
        final long left = deadline - System.nanoTime();
        checks.of(changed).orTimeout(left, TimeUnit.NANOSECONDS).whenComplete((_, failure) -> {
            if (failure == null) {
                answer.set(new Steps(() -> ledger.commit(written)));
            } else {
                answer.setException(failure instanceof Refusal refusal ? refusal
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

    /** In UTF-8, as the journal writes a short text. A long one takes it at most twice that. */
    private static long bytes(final NormalizedNode node) {
        return node.body() instanceof Collection<?> children
            ? children.stream().mapToLong(each -> each instanceof NormalizedNode child ? bytes(child) : 1).sum()
            : node.body().toString().getBytes(StandardCharsets.UTF_8).length;
    }

    private static FluentFuture<PostCanCommitStep> refused(final ErrorTag tag, final String cause) {
        return FluentFuture.from(Futures.immediateFailedFuture(new Refusal(tag, cause)));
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
