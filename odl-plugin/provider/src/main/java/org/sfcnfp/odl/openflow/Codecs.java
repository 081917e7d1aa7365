package org.sfcnfp.odl.openflow;

import static java.util.Objects.requireNonNull;

import io.netty.buffer.ByteBuf;
import java.nio.ByteBuffer;
import java.util.function.Consumer;
import org.opendaylight.openflowjava.protocol.api.extensibility.DeserializerRegistry;
import org.opendaylight.openflowjava.protocol.api.extensibility.DeserializerRegistryInjector;
import org.opendaylight.openflowjava.protocol.api.extensibility.OFDeserializer;
import org.opendaylight.openflowjava.protocol.api.extensibility.OFGeneralDeserializer;
import org.opendaylight.openflowjava.protocol.api.extensibility.OFGeneralSerializer;
import org.opendaylight.openflowjava.protocol.api.extensibility.OFSerializer;
import org.opendaylight.openflowjava.protocol.api.extensibility.SerializerRegistry;
import org.opendaylight.openflowjava.protocol.api.extensibility.SerializerRegistryInjector;
import org.opendaylight.openflowjava.protocol.api.keys.MessageCodeKey;
import org.opendaylight.openflowjava.protocol.api.keys.MessageTypeKey;
import org.opendaylight.openflowjava.protocol.api.util.EncodeConstants;
import org.opendaylight.openflowjava.protocol.spi.connection.SwitchConnectionProvider;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.BarrierOutputBuilder;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.ErrorMessage;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.ErrorMessageBuilder;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.ExperimenterInput;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.ExperimenterMessage;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.OfHeader;
import org.opendaylight.yangtools.yang.common.Uint16;
import org.opendaylight.yangtools.yang.common.Uint32;
import org.opendaylight.yangtools.yang.common.Uint8;

/**
 * Teaches openflowplugin to send frames, and to pass on the answers.
 *
 * <p>Its registry compares experimenter ids by identity, so it never finds the deserializer of an
 * experimenter's reply or error, and reports a failed commit as a success. The deserializers of
 * all errors and all experimenter messages are therefore wrapped. So is the serializer, since
 * openflowplugin's own bundle extension holds the keys of these messages.
 */
final class Codecs {
    static final Uint8 OF13 = EncodeConstants.OF_VERSION_1_3;
    private static final int ERROR = 1;
    private static final int EXPERIMENTER = 4;

    private Codecs() {
    }

    /** The two are given whole messages, on the thread that reads the connection. */
    static void install(final SwitchConnectionProvider listener, final Consumer<byte[]> errors,
            final Consumer<byte[]> replies) {
        final var stock = new Stock();
        listener.registerSerializer(new MessageTypeKey<>(OF13, Stock.class), stock);
        listener.registerDeserializer(new MessageCodeKey(OF13, EXPERIMENTER, Stock.class), stock);

        final var requestKey = new MessageTypeKey<>(OF13, ExperimenterInput.class);
        final OFSerializer<ExperimenterInput> stockRequests =
            requireNonNull(stock.serializers).getSerializer(requestKey);
        listener.registerSerializer(requestKey, (OFSerializer<ExperimenterInput>) (request, out) -> {
            if (request.getExperimenterDataOfChoice() instanceof Frame.Encoded(byte[] body)) {
                out.writeByte(Frame.VERSION).writeByte(EXPERIMENTER).writeShort(2 * Frame.HEADER + body.length)
                    .writeInt(request.getXid().intValue())
                    .writeInt(Frame.ONF).writeInt(request.getExpType().intValue()).writeBytes(body);
            } else {
                stockRequests.serialize(request, out);
            }
        });

        final var errorKey = new MessageCodeKey(OF13, ERROR, ErrorMessage.class);
        final var replyKey = new MessageCodeKey(OF13, EXPERIMENTER, ExperimenterMessage.class);
        final var deserializers = requireNonNull(stock.deserializers);
        final OFDeserializer<OfHeader> stockErrors = deserializers.getDeserializer(errorKey);
        final OFDeserializer<OfHeader> stockReplies = deserializers.getDeserializer(replyKey);

        listener.registerDeserializer(errorKey, (OFDeserializer<OfHeader>) rest -> {
            final var error = whole(ERROR, rest);
            errors.accept(error.array());
            final var type = Uint16.fromShortBits(error.getShort(Frame.HEADER));
            return !type.equals(Uint16.MAX_VALUE) ? stockErrors.deserialize(rest)
                : new ErrorMessageBuilder().setVersion(OF13).setXid(xid(error)).setType(type).build();
        });
        listener.registerDeserializer(replyKey, (OFDeserializer<OfHeader>) rest -> {
            final var reply = whole(EXPERIMENTER, rest);
            if (reply.getInt(Frame.HEADER) != Frame.ONF) {
                return stockReplies.deserialize(rest);
            }
            replies.accept(reply.array());
            // Any bare header will do: it only has to end the request with its id.
            return new BarrierOutputBuilder().setVersion(OF13).setXid(xid(reply)).build();
        });
    }

    /** A deserializer gets a message less its version, type and length. */
    private static ByteBuffer whole(final int type, final ByteBuf rest) {
        final int length = 4 + rest.readableBytes();
        final var message = ByteBuffer.allocate(length)
            .put(OF13.byteValue()).put((byte) type).putShort((short) length);
        rest.getBytes(rest.readerIndex(), message);
        return message;
    }

    private static Uint32 xid(final ByteBuffer message) {
        return Uint32.fromIntBits(message.getInt(4));
    }

    /** The registries show themselves only to what is being registered. */
    private static final class Stock implements OFGeneralSerializer, OFGeneralDeserializer,
            SerializerRegistryInjector, DeserializerRegistryInjector {
        private SerializerRegistry serializers;
        private DeserializerRegistry deserializers;

        @Override
        public void injectSerializerRegistry(final SerializerRegistry given) {
            serializers = given;
        }

        @Override
        public void injectDeserializerRegistry(final DeserializerRegistry given) {
            deserializers = given;
        }
    }
}
