/* What to do about a config that gir cannot build. */
#ifndef GIR_FORMATS_CONFIG_RECIPE_H
#define GIR_FORMATS_CONFIG_RECIPE_H

#include "support/json_tree.h"

/* Adds remarks with a Python program that exports the model of the config at `file`. */
void gir_config_suggest_export(gir_diags *diags, const gir_json *config, gir_location file);

#endif
