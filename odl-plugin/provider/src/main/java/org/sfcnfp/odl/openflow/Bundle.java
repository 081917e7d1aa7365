package org.sfcnfp.odl.openflow;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/**
 * What the switch has said of one bundle. It hears the answers of every switch, since a
 * deserializer is not told its connection, and knows its own by their content.
 */
final class Bundle {
    private static final int EXPERIMENTER = 4;
    private static final char EXPERIMENTER_ERROR = 0xffff;

    private final int id;
    private final List<byte[]> messages;
    private boolean committed;
    private byte[] refusal;
    private byte[] cause;

    Bundle(final int id, final List<byte[]> messages) {
        this.id = id;
        this.messages = messages;
    }

    synchronized boolean committed() {
        return committed;
    }

    /** A commit that fails says only that a message failed. The error before it says why. */
    synchronized Optional<byte[]> refusal() {
        return Optional.ofNullable(refusal).map(general -> cause == null ? general : cause);
    }

    synchronized void hearReply(final byte[] reply) {
        final var read = ByteBuffer.wrap(reply);
        committed |= isOurs(read) && read.getShort(Frame.ENVELOPE - 4) == Frame.COMMITTED;
    }

    synchronized void hearError(final byte[] error) {
        if (refusal != null || error.length < Frame.ENVELOPE) {
            return;
        }
        final int at = ByteBuffer.wrap(error).getChar(Frame.HEADER) == EXPERIMENTER_ERROR ? 16 : 12;
        final var quoted = Arrays.copyOfRange(error, at, error.length);
        if (isOurs(ByteBuffer.wrap(quoted))) {
            refusal = error;
        } else if (messages.stream().anyMatch(each -> quotes(quoted, each))) {
            cause = error;
        }
    }

    private boolean isOurs(final ByteBuffer message) {
        return message.limit() >= Frame.ENVELOPE && message.get(1) == EXPERIMENTER
            && message.getInt(Frame.HEADER) == Frame.ONF && message.getInt(16) == id;
    }

    /** An error may quote only the start of a message, which had another id when it was sent. */
    private static boolean quotes(final byte[] quoted, final byte[] message) {
        final int end = Math.min(quoted.length, message.length);
        return Arrays.equals(quoted, 0, 4, message, 0, 4)
            && Arrays.equals(quoted, Frame.HEADER, end, message, Frame.HEADER, end);
    }
}
