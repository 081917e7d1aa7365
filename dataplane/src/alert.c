/* A flood must not become a flood of alerts, so each function has a ration, and so has the switch.
 */
#include "control.h"
#include "pass_state.h"

#include <rte_cycles.h>
#include <time.h>

enum { FUNCTION_RATE = 5, FUNCTION_BURST = 10, SWITCH_RATE = 200, SWITCH_BURST = 50 };

static bool afford(uint64_t *paid_until, uint64_t now, uint64_t rate, uint64_t burst)
{
    uint64_t price = NS_PER_S / rate;
    if (*paid_until > now + (burst - 1) * price)
        return false;
    *paid_until = RTE_MAX(*paid_until, now) + price;
    return true;
}

/* It looks like an answer that nobody asked for, so the flow for answers makes it a packet-in. */
static void announce(const struct turn *turn, const struct alert *alert)
{
    static uint64_t paid_until;
    struct control_header header = {CONTROL_VERSION, OPERATION_ALERTS, .code = APP_PASS,
                                    .base = turn->base, .parameter_size = sizeof *alert};
    if (!afford(&paid_until, turn->now, SWITCH_RATE, SWITCH_BURST))
        return;
    struct rte_mbuf *buffer = buffer_new(L2_SIZE + sizeof header + sizeof *alert);
    if (!buffer)
        return;
    uint8_t *frame = memset(buffer_bytes(buffer), 0, MACS_SIZE);
    put16(frame + TYPE_OFFSET, ETH_TYPE_LOCAL);
    memcpy(frame + L2_SIZE, &header, sizeof header);
    memcpy(frame + L2_SIZE + sizeof header, alert, sizeof *alert);
    outbox_put(turn->outbox, buffer, GATE_CONTROL);
}

void alert_raise(const struct step *step, const struct turn *turn, enum direction direction,
                 const struct packet *packet, const char *reason, uint64_t value, uint8_t verdict)
{
    struct tally *tally = step->tally;
    tally->count.detected++;
    if (!afford(&tally->alerts_paid_until, turn->now, FUNCTION_RATE, FUNCTION_BURST))
        return;
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    struct alert *alert = &tally->alerts[tally->count.alerts++ % KEPT_ALERTS];
    *alert = (struct alert){
        .number = tally->count.alerts,
        .time = (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec,
        .value = value,
        .verdict = verdict,
        .direction = (uint8_t)direction,
        .quoted_size = (uint16_t)RTE_MIN(packet->l3_length, (uint32_t)QUOTED_SIZE),
    };
    memcpy(alert->reason, reason, strnlen(reason, REASON_SIZE - 1));
    memcpy(alert->label, step->header.label, LABEL_SIZE);
    memcpy(alert->quoted, packet->l3, alert->quoted_size);
    announce(turn, alert);
}
