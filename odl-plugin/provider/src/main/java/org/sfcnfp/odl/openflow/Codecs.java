package org.sfcnfp.odl.openflow;

import io.netty.buffer.ByteBuf;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.Consumer;
import org.opendaylight.openflowjava.protocol.api.extensibility.DeserializerRegistry;
import org.opendaylight.openflowjava.protocol.api.extensibility.DeserializerRegistryInjector;
import org.opendaylight.openflowjava.protocol.api.extensibility.OFDeserializer;
import org.opendaylight.openflowjava.protocol.api.extensibility.OFSerializer;
import org.opendaylight.openflowjava.protocol.api.keys.ExperimenterIdTypeSerializerKey;
import org.opendaylight.openflowjava.protocol.api.keys.MessageCodeKey;
import org.opendaylight.openflowjava.protocol.api.util.EncodeConstants;
import org.opendaylight.openflowjava.protocol.spi.connection.SwitchConnectionProvider;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.BarrierOutputBuilder;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.ErrorMessage;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.ErrorMessageBuilder;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.ExperimenterMessage;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.OfHeader;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.experimenter.core.ExperimenterDataOfChoice;
import org.opendaylight.yangtools.yang.common.Uint16;
import org.opendaylight.yangtools.yang.common.Uint32;
import org.opendaylight.yangtools.yang.common.Uint8;

/**
 * Teaches openflowplugin to send frames, and to pass on the answers.
 *
 * <p>Its registry compares experimenter ids by identity, so it never finds the deserializer of an
 * experimenter's reply or error, and reports a failed commit as a success. The deserializers of
 * all errors and all experimenter messages are therefore wrapped.
 */
final class Codecs {
    static final Uint8 OF13 = EncodeConstants.OF_VERSION_1_3;
    static final Uint32 ONF = Uint32.valueOf(Frame.ONF);
    private static final int ERROR = 1;
    private static final int EXPERIMENTER = 4;

    private Codecs() {
    }

    /** The two are given whole messages, on the thread that reads the connection. */
    static void install(final SwitchConnectionProvider listener, final Consumer<byte[]> errors,
            final Consumer<byte[]> replies) {
        final OFSerializer<Frame.Encoded> serializer = (frame, out) -> out.writeBytes(frame.bytes());
        for (int type : List.of(Frame.CONTROL, Frame.ADD)) {
            listener.registerExperimenterMessageSerializer(
                new ExperimenterIdTypeSerializerKey<>(OF13, ONF, type, ExperimenterDataOfChoice.class),
                serializer);
        }

        final var stock = new Stock();
        listener.registerDeserializer(new MessageCodeKey(OF13, EXPERIMENTER, Stock.class), stock);
        final var errorKey = new MessageCodeKey(OF13, ERROR, ErrorMessage.class);
        final var replyKey = new MessageCodeKey(OF13, EXPERIMENTER, ExperimenterMessage.class);
        final OFDeserializer<OfHeader> stockErrors = stock.registry.getDeserializer(errorKey);
        final OFDeserializer<OfHeader> stockReplies = stock.registry.getDeserializer(replyKey);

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

    /** The registry shows itself only to a deserializer that is being registered. */
    private static final class Stock implements OFDeserializer<OfHeader>, DeserializerRegistryInjector {
        private DeserializerRegistry registry;

        @Override
        public void injectDeserializerRegistry(final DeserializerRegistry given) {
            registry = given;
        }

        @Override
        public OfHeader deserialize(final ByteBuf message) {
            throw new IllegalStateException("no message has this key");
        }
    }
}
