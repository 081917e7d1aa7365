/* Takes what the switch sends to a port whose device offers offloads and carries nothing. */
#pragma once

#include "host.h"

#define INTAKE_DEVICE "net_failsafe_nfp"

/* Gives the token for the port's callbacks, or nullptr. Allocates, so not for the packet path. */
void *intake_start(void);

/* The driver forgets its queues before its port's end is announced, so callbacks cannot be removed,
 * and stay with whichever device next gets the port's number. There they must do nothing. */
bool intake_is_current(const void *token);

/* For the thread that polls the port: hands the host what has been sent since the last call. */
void intake_poll(struct host *host, uint16_t port, uint64_t now);

/* Once no thread uses the port. */
void intake_stop(struct host *host);
