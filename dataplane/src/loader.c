/*
 * A module runs with all the switch's rights, so a request can only name one. The operator's folder
 * says which names may be loaded, and nobody else may be able to change what a name leads to.
 */
#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* As in sfc_nfp/plugin/leave.py. */
static const char DEFAULT_FOLDER[] = "/etc/sfc-nfp/apps";
static const char NAME_CHARACTERS[] = "abcdefghijklmnopqrstuvwxyz0123456789-";

/* Others cannot replace what the operator has in a sticky folder, but they can add to it. */
static bool is_operators(const char *path, bool may_be_sticky)
{
    struct stat about;
    if (lstat(path, &about) || (about.st_uid && about.st_uid != geteuid()))
        return false;
    bool sticky = S_ISDIR(about.st_mode) && about.st_mode & S_ISVTX;
    return (S_ISDIR(about.st_mode) || S_ISREG(about.st_mode)) &&
           (!(about.st_mode & (S_IWGRP | S_IWOTH)) || (sticky && may_be_sticky));
}

/* Gives the file's path, which has no link in it. */
static enum status find(const char *folder, const char *name, const char *suffix,
                        char path[PATH_MAX])
{
    char real[PATH_MAX];
    if (!realpath(folder, real) ||
        snprintf(path, PATH_MAX, "%s/%s%s", real, name, suffix) >= PATH_MAX || access(path, F_OK))
        return STATUS_NO_MODULE;
    bool safe = is_operators(path, false) && is_operators(real, false);
    for (char *slash = strrchr(real, '/'); safe && slash > real; slash = strrchr(real, '/')) {
        *slash = '\0';
        safe = is_operators(real, true);
    }
    return safe ? STATUS_OK : STATUS_UNSAFE;
}

static enum status check_leave(const char *folder, const char *name)
{
    char path[PATH_MAX], *line = nullptr;
    enum status status = find(folder, "allowed", "", path);
    if (status == STATUS_UNSAFE)
        return status;
    FILE *list = status == STATUS_OK ? fopen(path, "re") : nullptr;
    if (!list)
        return STATUS_FORBIDDEN;
    bool listed = false;
    for (size_t room = 0; !listed && getline(&line, &room, list) > 0;) {
        line[strcspn(line, " \t\r\n")] = '\0';
        listed = !strcmp(line, name);
    }
    free(line);
    (void)fclose(list);
    return listed ? STATUS_OK : STATUS_FORBIDDEN;
}

static enum status find_bundled(const char *name, char path[PATH_MAX])
{
    Dl_info self;
    char folder[PATH_MAX];
    const char *slash = dladdr(DEFAULT_FOLDER, &self) ? strrchr(self.dli_fname, '/') : nullptr;
    if (!slash || snprintf(folder, sizeof folder, "%.*s/modules", (int)(slash - self.dli_fname),
                           self.dli_fname) >= PATH_MAX)
        return STATUS_NO_MODULE;
    return find(folder, name, ".so", path);
}

/* The first of the operator's folders that allows the name decides. */
static enum status find_allowed(const char *name, char path[PATH_MAX])
{
    const char *folders = getenv("SFC_NFP_APPS");
    char folder[PATH_MAX];
    enum status status = STATUS_FORBIDDEN;
    for (folders = folders ? folders : DEFAULT_FOLDER; *folders && status == STATUS_FORBIDDEN;) {
        size_t length = strcspn(folders, ":");
        (void)snprintf(folder, sizeof folder, "%.*s", (int)length, folders);
        folders += length + (folders[length] == ':');
        status = check_leave(folder, name);
    }
    if (status == STATUS_OK && (status = find_bundled(name, path)) == STATUS_NO_MODULE)
        status = find(folder, name, ".so", path);
    return status;
}

enum status loader_open(const char *name, void **library, const struct module **module)
{
    char path[PATH_MAX];
    if (!*name || name[strspn(name, NAME_CHARACTERS)])
        return STATUS_MALFORMED;
    enum status status = find_allowed(name, path);
    if (status != STATUS_OK)
        return status;
    *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *module = *library ? dlsym(*library, "sfc_nfp_module") : nullptr;
    if (*module && (*module)->version == MODULE_VERSION && (*module)->process)
        return STATUS_OK;
    loader_close(*library);
    *library = nullptr;
    return STATUS_BAD_MODULE;
}

void loader_close(void *library)
{
    if (library)
        dlclose(library);
}
