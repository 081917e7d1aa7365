package org.sfcnfp.odl;

import org.opendaylight.netconf.api.NetconfDocumentedException;
import org.opendaylight.yangtools.yang.common.ErrorSeverity;
import org.opendaylight.yangtools.yang.common.ErrorTag;
import org.opendaylight.yangtools.yang.common.ErrorType;

/** RESTCONF gives the client the tag and message of a failed commit only for this kind of cause. */
final class Refusal extends NetconfDocumentedException {
    private static final long serialVersionUID = 1L;

    Refusal(final ErrorTag tag, final String message) {
        super(message, ErrorType.APPLICATION, tag, ErrorSeverity.ERROR);
    }
}
