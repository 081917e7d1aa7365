package org.sfcnfp.odl.openflow;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HexFormat;
import java.util.List;
import org.junit.jupiter.api.Test;

class BundleTest {
    private static final String MESSAGE = "040e0010 00000000 1122334455667788";
    private static final String AS_SENT = "040e0010 0000002a 1122334455667788";
    private static final String TABLE_FULL = "0401001c 0000002a 0005 0001";
    private static final String MESSAGE_FAILED = "04010028 0000002b ffff 0909 4f4e4600";

    private final Bundle bundle = new Bundle(7, List.of(bytes(MESSAGE)));

    @Test
    void onlyItsOwnCommitReplyConfirmsIt() {
        bundle.hearReply(bytes(control(8, Frame.COMMITTED)));
        bundle.hearReply(bytes(control(7, Frame.DISCARD + 1)));
        assertFalse(bundle.committed());
        bundle.hearReply(bytes(control(7, Frame.COMMITTED)));
        assertTrue(bundle.committed());
    }

    @Test
    void failedCommitGivesTheErrorOfTheMessageThatFailed() {
        bundle.hearError(bytes(TABLE_FULL + AS_SENT));
        assertTrue(bundle.refusal().isEmpty());
        bundle.hearError(bytes(MESSAGE_FAILED + control(7, Frame.COMMIT)));
        assertArrayEquals(bytes(TABLE_FULL + AS_SENT), bundle.refusal().orElseThrow());
    }

    @Test
    void errorsOfOthersAreNotItsOwn() {
        bundle.hearError(bytes(TABLE_FULL + "040e0010 0000002a 99aabbccddeeff00"));
        bundle.hearError(bytes(TABLE_FULL));
        bundle.hearError(bytes(MESSAGE_FAILED + control(8, Frame.COMMIT)));
        assertTrue(bundle.refusal().isEmpty());
        final var own = bytes(MESSAGE_FAILED + control(7, Frame.COMMIT));
        bundle.hearError(own);
        assertArrayEquals(own, bundle.refusal().orElseThrow());
    }

    @Test
    void innerMessageTakesTheOuterId() {
        assertArrayEquals(bytes("00000007 0000 0003" + AS_SENT), new Frame.Add(7, bytes(MESSAGE)).body(0x2a));
    }

    @Test
    void onlyWholeMessagesAreTaken() {
        assertEquals(2, Frame.split(bytes(MESSAGE + MESSAGE)).size());
        for (var damaged : List.of("04", "040e0000 00000000", "040e0011 00000000", "060e0008 00000000")) {
            assertThrows(IllegalArgumentException.class, () -> Frame.split(bytes(MESSAGE + damaged)));
        }
    }

    private static String control(final int id, final int request) {
        return "04040018 0000002b 4f4e4600 000008fc %08x %04x 0003".formatted(id, request);
    }

    private static byte[] bytes(final String hex) {
        return HexFormat.of().parseHex(hex.replace(" ", ""));
    }
}
