/*
 * What DPDK loads. It links to none of DPDK, and loads the plug-in only into the release that it
 * was built for. Any other would bring a second DPDK into the process, or lack its libraries, and
 * either aborts the switch. So after an upgrade the switch still starts, without the plug-in.
 */
#include <dlfcn.h>
#include <limits.h>
#include <rte_build_config.h>
#include <stdio.h>
#include <string.h>

static const char PLUGIN[] = "libsfc_nfp_host.so";

/* A switch that holds DPDK in its own file shares none of it. */
static bool runs_on(const char *release)
{
    const char *(*version)(void) = nullptr;
    void *symbol = dlsym(RTLD_DEFAULT, "rte_version");
    Dl_info home;
    if (!symbol || !dladdr(symbol, &home) || !strstr(home.dli_fname, "librte_eal.so"))
        return false;
    memcpy((void *)&version, (void *)&symbol, sizeof version);
    return strstr(version(), release) != nullptr;
}

[[gnu::constructor]] static void enter(void)
{
    char release[sizeof " 00.00."], path[PATH_MAX];
    (void)snprintf(release, sizeof release, " %d.%02d.", RTE_VER_YEAR, RTE_VER_MONTH);
    Dl_info self;
    const char *slash = dladdr(PLUGIN, &self) ? strrchr(self.dli_fname, '/') : nullptr;
    if (!slash || snprintf(path, sizeof path, "%.*s/%s", (int)(slash - self.dli_fname),
                           self.dli_fname, PLUGIN) >= PATH_MAX)
        return;
    if (!runs_on(release))
        (void)fprintf(stderr, "sfc-nfp: the plug-in needs the shared libraries of DPDK%s\n",
                      release);
    else if (!dlopen(path, RTLD_NOW))
        (void)fprintf(stderr, "sfc-nfp: %s\n", dlerror());
}
