package org.sfcnfp.odl;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.gson.JsonObject;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

class PlannerTest {
    /** It echoes, unless it is asked to end or to say something else first. */
    private static final String SCRIPT =
        "while read -r l; do case $l in *end*) exit;; *noise*) echo noise;; esac; echo \"$l\"; done";

    @Test
    void eachAnswerIsToItsOwnQuestionWhateverCameBefore() throws Exception {
        try (var planner = new Planner(List.of("sh", "-c", SCRIPT))) {
            for (var mishap : List.of("end", "noise")) {
                assertThrows(ExecutionException.class, () -> ask(planner, mishap));
                assertEquals("next", Json.text(ask(planner, "next"), "question"));
            }
        }
    }

    private static JsonObject ask(final Planner planner, final String question) throws Exception {
        return planner.ask(question, "{}", new JsonObject()).get(60, TimeUnit.SECONDS);
    }
}
