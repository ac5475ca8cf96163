#include <gir/core.h>

const char *gir_version(void) { return GIR_VERSION; }
