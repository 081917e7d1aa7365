#include "module_rig.h"
