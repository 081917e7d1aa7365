/* Takes what the switch's threads send to a port that has DPDK's ring driver. */
#pragma once

#include "host.h"

#define RINGS_DEVICE "net_ring_nfp"

/* False unless the driver has made a ring for each of its `count` transmit queues. */
bool rings_start(uint16_t port, unsigned count);

/* For the thread that polls the port: hands the host `received`, and what other rings hold. */
void rings_poll(struct host *host, struct rte_mbuf **received, unsigned count, uint64_t now);

/* Once no thread uses the port. */
void rings_stop(void);
