/* vscan or hscan, as `scanned` says when it starts. */
#pragma once

#include "scan.h"
#include "wire.h"

static enum scanned scanned;

static void *init(struct module_setup *setup)
{
    return scan_init(setup, scanned);
}

const struct module sfc_nfp_module = SCAN_MODULE(init);
