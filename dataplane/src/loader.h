/* Finds a module's shared object. For the worker. */
#pragma once

#include "app.h"
#include "module.h"

/* The module stays loaded until every `library` that this gave for it is closed. */
enum status loader_open(const char *name, void **library, const struct module **module);
void loader_close(void *library);
