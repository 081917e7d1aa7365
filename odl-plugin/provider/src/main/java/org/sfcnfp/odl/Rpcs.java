package org.sfcnfp.odl;

import com.google.common.util.concurrent.FluentFuture;
import com.google.common.util.concurrent.Futures;
import com.google.common.util.concurrent.ListenableFuture;
import com.google.common.util.concurrent.ListeningExecutorService;
import com.google.common.util.concurrent.MoreExecutors;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.util.Base64;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.function.Function;
import org.opendaylight.mdsal.dom.api.DOMRpcIdentifier;
import org.opendaylight.mdsal.dom.api.DOMRpcImplementation;
import org.opendaylight.mdsal.dom.spi.DefaultDOMRpcResult;
import org.opendaylight.yangtools.yang.common.ErrorTag;
import org.opendaylight.yangtools.yang.common.ErrorType;
import org.opendaylight.yangtools.yang.common.QName;
import org.opendaylight.yangtools.yang.common.RpcResultBuilder;
import org.opendaylight.yangtools.yang.data.api.schema.ContainerNode;
import org.sfcnfp.odl.openflow.Courier;

/** The RPCs of both modules. */
final class Rpcs implements AutoCloseable {
    private final ListeningExecutorService threads = MoreExecutors.listeningDecorator(Executors.newCachedThreadPool());
    private final Json json;
    private final Ledger ledger;
    private final Planner planner;
    private final Courier courier;
    private final JsonObject openflow;

    /** Supervisors are told the leaves of {@code openflow}. */
    Rpcs(final Json json, final Ledger ledger, final Planner planner, final Courier courier,
            final JsonObject openflow) {
        this.json = json;
        this.ledger = ledger;
        this.planner = planner;
        this.courier = courier;
        this.openflow = openflow;
    }

    Map<DOMRpcIdentifier, DOMRpcImplementation> implementations() {
        return Map.ofEntries(
            rpc(Model.chains("plan"), input -> threads.submit(() -> ask("plan", input))),
            rpc(Model.chains("trace"), input -> threads.submit(() -> ask("trace", input))),
            rpc(Model.supervisor("deliver"), input -> threads.submit(() -> deliver(input))),
            rpc(Model.supervisor("report"), ledger::report),
            rpc(Model.supervisor("fetch"), input -> Futures.transform(ledger.fetch(input), orders -> {
                orders.asMap().putAll(openflow.asMap());
                orders.addProperty("connection", ledger.connection(Ledger.node(input)));
                return orders;
            }, threads)));
    }

    @Override
    public void close() {
        threads.shutdownNow();
    }

    private JsonObject ask(final String question, final JsonObject input)
            throws Refusal, ExecutionException, InterruptedException {
        if (input.has("name") == input.has("chain")) {
            throw new Refusal(ErrorTag.INVALID_VALUE, "give a stored chain's name, or a chain");
        }
        final var chain = input.has("chain") ? input.remove("chain").toString()
            : ledger.chain(Json.text(input, "name")).get().text();
        return planner.ask(question, chain, input).get();
    }

    private JsonObject deliver(final JsonObject input) throws IOException, InterruptedException {
        final var messages = Base64.getDecoder().decode(Json.text(input, "messages"));
        final var node = Ledger.node(input);
        final var meant = input.has("connection") ? Json.text(input, "connection") : ledger.connection(node);
        final var refusal = courier.deliver(node, messages,
            () -> !meant.isEmpty() && meant.equals(ledger.connection(node)));
        return Json.leaves("refusal", refusal.map(Base64.getEncoder()::encodeToString).orElse(""));
    }

    private Map.Entry<DOMRpcIdentifier, DOMRpcImplementation> rpc(final QName name,
            final Function<JsonObject, ListenableFuture<JsonObject>> work) {
        return Map.entry(DOMRpcIdentifier.create(name), (_, input) ->
            FluentFuture.from(work.apply(json.of(input, name, QName.create(name, "input"))))
                .transform(output -> new DefaultDOMRpcResult(
                    output.isEmpty() ? null : (ContainerNode) json.node("output", output, name)), threads)
                .catching(Exception.class, Rpcs::failed, threads));
    }

    private static DefaultDOMRpcResult failed(final Exception thrown) {
        final var cause = thrown instanceof ExecutionException ? thrown.getCause() : thrown;
        final var tag = switch (cause) {
            case Refusal refusal -> refusal.getErrorTag();
            case IllegalArgumentException bad -> ErrorTag.INVALID_VALUE;
            default -> ErrorTag.OPERATION_FAILED;
        };
        return new DefaultDOMRpcResult(RpcResultBuilder.newError(ErrorType.APPLICATION, tag, cause.getMessage()));
    }
}
