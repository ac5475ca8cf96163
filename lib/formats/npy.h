/* NumPy's .npy files, versions 1 to 3. NumPy has no bf16: it is stored as "<V2", as ml_dtypes does.
 */
#ifndef GIR_FORMATS_NPY_H
#define GIR_FORMATS_NPY_H

#include "ir/array.h"
#include "support/arena.h"

/* The elements stay in `contents`, unless they are big-endian or in Fortran's order: then the arena
 * gets a copy. `name` is for messages. */
gir_status gir_npy_parse(gir_array *out, gir_arena *arena, gir_text contents, const char *name,
                         gir_diags *diags);
gir_status gir_npy_write(const char *path, const gir_array *array, gir_diags *diags);

#endif
