package org.sfcnfp.odl;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonWriter;
import java.io.IOException;
import java.io.StringReader;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.function.Supplier;
import org.opendaylight.yangtools.yang.common.QName;
import org.opendaylight.yangtools.yang.data.api.schema.DataContainerNode;
import org.opendaylight.yangtools.yang.data.api.schema.NormalizedNode;
import org.opendaylight.yangtools.yang.data.api.schema.stream.NormalizedNodeWriter;
import org.opendaylight.yangtools.yang.data.codec.gson.JSONCodecFactory;
import org.opendaylight.yangtools.yang.data.codec.gson.JSONCodecFactorySupplier;
import org.opendaylight.yangtools.yang.data.codec.gson.JSONNormalizedNodeStreamWriter;
import org.opendaylight.yangtools.yang.data.codec.gson.JsonParserStream;
import org.opendaylight.yangtools.yang.data.impl.schema.ImmutableNormalizedNodeStreamWriter;
import org.opendaylight.yangtools.yang.data.impl.schema.NormalizationResultHolder;
import org.opendaylight.yangtools.yang.model.api.EffectiveModelContext;
import org.opendaylight.yangtools.yang.model.api.stmt.SchemaNodeIdentifier.Absolute;
import org.opendaylight.yangtools.yang.model.util.SchemaInferenceStack;

/** Modelled data as JSON and back, so that no Java has to know a chain's leaves. */
record Json(Supplier<EffectiveModelContext> schema) {
    /** The children of the node at that place in the schema. */
    JsonObject of(final DataContainerNode node, final QName... place) {
        final var text = new StringWriter();
        try (var json = new JsonWriter(text)) {
            json.beginObject();
            final var writer = NormalizedNodeWriter.forStreamWriter(JSONNormalizedNodeStreamWriter
                .createNestedWriter(codecs(), Absolute.of(place), place[0].getNamespace(), json));
            for (var child : node.body()) {
                writer.write(child);
            }
            json.endObject();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return JsonParser.parseString(text.toString()).getAsJsonObject();
    }

    /** The node with that name and value, under that place in the schema. */
    NormalizedNode node(final String name, final JsonElement value, final QName... place) {
        final var codecs = codecs();
        final var parent = SchemaInferenceStack.of(codecs.modelContext(), Absolute.of(place)).toInference();
        final var result = new NormalizationResultHolder();
        final var named = new JsonObject();
        named.add(name, value);
        JsonParserStream.createLenient(ImmutableNormalizedNodeStreamWriter.from(result), codecs, parent)
            .parse(new JsonReader(new StringReader(named.toString())));
        return result.getResult().data();
    }

    /** The members of a list or leaf-list, which is absent when it is empty. */
    static List<JsonElement> items(final JsonObject parent, final String name) {
        return parent.get(name) instanceof JsonArray array ? array.asList() : List.of();
    }

    static List<String> texts(final JsonObject parent, final String name) {
        return items(parent, name).stream().map(JsonElement::getAsString).toList();
    }

    /** Empty for a leaf that is absent. */
    static String text(final JsonObject parent, final String name) {
        return parent.has(name) ? parent.get(name).getAsString() : "";
    }

    /** From names and texts in turn, less the texts that are empty. */
    static JsonObject leaves(final String... namesAndTexts) {
        final var made = new JsonObject();
        for (int at = 0; at < namesAndTexts.length; at += 2) {
            if (!namesAndTexts[at + 1].isEmpty()) {
                made.addProperty(namesAndTexts[at], namesAndTexts[at + 1]);
            }
        }
        return made;
    }

    private JSONCodecFactory codecs() {
        return JSONCodecFactorySupplier.RFC7951.getShared(schema.get());
    }
}
