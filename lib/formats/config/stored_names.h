/* The names under which checkpoints store what transformers calls otherwise. */
#ifndef GIR_FORMATS_CONFIG_STORED_NAMES_H
#define GIR_FORMATS_CONFIG_STORED_NAMES_H

#include "support/base.h"

/* Moves past the first part of a dotted name, or the first few if they have another spelling. Gives
 * what they are in the one spelling that names are compared in. */
gir_text gir_take_stored_part(const char **name);

#endif
