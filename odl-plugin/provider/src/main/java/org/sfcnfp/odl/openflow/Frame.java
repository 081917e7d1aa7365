package org.sfcnfp.odl.openflow;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflow.protocol.rev130731.experimenter.core.ExperimenterDataOfChoice;
import org.opendaylight.yang.gen.v1.urn.opendaylight.openflowplugin.experimenter.types.rev151020.experimenter.core.message.ExperimenterMessageOfChoice;

/**
 * The body of one message of the ONF's bundle extension to OpenFlow 1.3. It is never stored or
 * shown, so it passes through openflowplugin's experimenter choices with no YANG case of its own.
 */
sealed interface Frame extends ExperimenterMessageOfChoice {
    int ONF = 0x4f4e4600;
    int CONTROL = 2300;
    int ADD = 2301;
    short COMMIT = 4;
    short COMMITTED = 5;
    short DISCARD = 6;
    short ATOMIC_AND_ORDERED = 3;
    int VERSION = 4;
    int HEADER = 8;
    /** A header, the experimenter and the type, and then the bundle's id and flags. */
    int ENVELOPE = 24;

    /** What follows the experimenter and the type, in the message with that id. */
    byte[] body(int xid);

    /** Refuses what is not a row of whole messages, before any of it is sent. */
    static List<byte[]> split(final byte[] messages) {
        final var all = ByteBuffer.wrap(messages);
        final var found = new ArrayList<byte[]>();
        for (int at = 0; at < messages.length;) {
            final int length = messages.length - at < HEADER ? 0 : all.getChar(at + 2);
            if (length < HEADER || length > messages.length - at || messages[at] != VERSION) {
                throw new IllegalArgumentException("no whole OpenFlow 1.3 message at byte " + at);
            }
            if (length + ENVELOPE > Character.MAX_VALUE) {
                throw new IllegalArgumentException("the message at byte " + at + " is too long");
            }
            found.add(Arrays.copyOfRange(messages, at, at + length));
            at += length;
        }
        return found;
    }

    /** A request to commit or discard. */
    record Control(int bundle, short request) implements Frame {
        @Override
        public Class<Control> implementedInterface() {
            return Control.class;
        }

        @Override
        public byte[] body(final int xid) {
            return ByteBuffer.allocate(HEADER)
                .putInt(bundle).putShort(request).putShort(ATOMIC_AND_ORDERED).array();
        }
    }

    /** The first opens the bundle. */
    record Add(int bundle, byte[] message) implements Frame {
        @Override
        public Class<Add> implementedInterface() {
            return Add.class;
        }

        /** The switch wants the inner message to have the outer one's id. */
        @Override
        public byte[] body(final int xid) {
            return ByteBuffer.allocate(HEADER + message.length)
                .putInt(bundle).putShort((short) 0).putShort(ATOMIC_AND_ORDERED)
                .put(message).putInt(HEADER + 4, xid).array();
        }
    }

    /** Ready for the wire. */
    record Encoded(byte[] bytes) implements ExperimenterDataOfChoice {
        @Override
        public Class<Encoded> implementedInterface() {
            return Encoded.class;
        }
    }
}
