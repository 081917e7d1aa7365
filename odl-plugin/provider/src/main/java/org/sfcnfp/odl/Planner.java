package org.sfcnfp.odl;

import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import org.opendaylight.yangtools.yang.common.ErrorTag;

/**
 * A Python process that answers one question at a time, with a line of JSON. It keeps its own
 * limits of time and memory, and ends when its input does.
 */
final class Planner implements AutoCloseable {
    /** Characters of the chains that wait their turn. */
    private static final long MOST_WAITING = 128 << 20;

    private final AtomicLong waiting = new AtomicLong();
    private final ExecutorService thread = Executors.newSingleThreadExecutor();
    private final List<String> command;
    private Process process;

    Planner(final List<String> command) {
        this.command = command;
        // So that the first chain does not wait for Python to start.
        ask("hello", "{}", new JsonObject());
    }

    /** It fails with a {@link Refusal}. */
    CompletableFuture<JsonObject> ask(final String question, final String chain, final JsonObject more) {
        if (waiting.get() > MOST_WAITING) {
            return CompletableFuture.failedFuture(new Refusal(ErrorTag.IN_USE, "the planner is busy; send it again"));
        }
        waiting.addAndGet(chain.length());
        final var request = more.deepCopy();
        request.addProperty("question", question);
        request.addProperty("chain", chain);
        final var answer = new CompletableFuture<JsonObject>();
        thread.execute(() -> {
            waiting.addAndGet(-chain.length());
            try {
                final var said = exchange(request);
                if (said.has("error")) {
                    answer.completeExceptionally(new Refusal(ErrorTag.INVALID_VALUE, Json.text(said, "error")));
                } else {
                    answer.complete(said);
                }
            } catch (IOException | JsonParseException | IllegalStateException e) {
                // After a line that is no answer, each answer would be taken for the next question's.
                stop();
                answer.completeExceptionally(
                    new Refusal(ErrorTag.OPERATION_FAILED, "the planner does not run: " + e.getMessage()));
            }
        });
        return answer;
    }

    @Override
    public void close() {
        thread.execute(this::stop);
        thread.shutdown();
    }

    private JsonObject exchange(final JsonObject request) throws IOException {
        if (process == null || !process.isAlive()) {
            process = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
        }
        process.outputWriter(StandardCharsets.UTF_8).append(request.toString()).append('\n').flush();
        final var line = process.inputReader(StandardCharsets.UTF_8).readLine();
        if (line == null) {
            throw new IOException(command.getFirst() + " has ended");
        }
        return JsonParser.parseString(line).getAsJsonObject();
    }

    private void stop() {
        if (process != null) {
            process.destroyForcibly();
            process = null;
        }
    }
}
