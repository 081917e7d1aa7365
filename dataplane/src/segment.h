/* Does what a NIC would do for a packet that asks for offloads, so that apps see ordinary frames.
 */
#pragma once

#include "host.h"

/* As `host_receive`, but checksums are completed and TSO packets cut to IP packets of `mtu` bytes.
 */
void segment_receive(struct host *host, struct rte_mbuf **buffers, unsigned count, uint32_t mtu,
                     uint64_t now);
