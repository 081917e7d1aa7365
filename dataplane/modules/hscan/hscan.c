/* Detects the probes of a subject that has tried too many hosts on one port. */
#include "scan.h"

static void *init(struct module_setup *setup)
{
    return scan_init(setup, SCANNED_HOSTS);
}

const struct module sfc_nfp_module = SCAN_MODULE(init);
