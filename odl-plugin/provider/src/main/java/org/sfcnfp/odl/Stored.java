package org.sfcnfp.odl;

import com.google.common.hash.Hashing;
import com.google.gson.JsonObject;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.util.List;

/** One chain's configuration, and the few of its leaves that say where and when it applies. */
record Stored(String text, String digest, List<String> switches, String revision, BigInteger sequence) {
    static Stored of(final JsonObject chain) {
        final var text = chain.toString();
        return new Stored(text, digest(text), Json.texts(chain, "switches"), Json.text(chain, "revision"),
            chain.has("sequence") ? chain.get("sequence").getAsBigInteger() : null);
    }

    static String digest(final String text) {
        return Hashing.sha256().hashString(text, StandardCharsets.UTF_8).toString();
    }

    /** With a digest that no earlier write of the same text has had. */
    Stored numbered(final long write) {
        return new Stored(text, digest + "-" + write, switches, revision, sequence);
    }

    boolean isOlderThan(final Stored other) {
        return sequence != null && other.sequence != null && sequence.compareTo(other.sequence) < 0;
    }
}
