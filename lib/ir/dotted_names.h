/* Shell globs on the dotted names of modules and params, such as "layers.3.mlp.weight". */
#ifndef GIR_IR_DOTTED_NAMES_H
#define GIR_IR_DOTTED_NAMES_H

#include "support/base.h"

/* Whether the pattern matches a run of whole parts. */
bool gir_name_has_parts(const char *name, gir_text pattern);
/* Whether it matches any stretch of the name. */
bool gir_name_has_stretch(const char *name, gir_text pattern);

#endif
