/* The names of files, and the folders that they lie in. */
#ifndef GIR_SUPPORT_PATH_H
#define GIR_SUPPORT_PATH_H

#include "support/arena.h"
#include "support/diag.h"

/* How messages name a path: "<stdin>" for "-". */
const char *gir_path_display_name(const char *path);
/* The part after the last slash. */
const char *gir_path_file_name(const char *path);
/* The part before it, or ".". */
gir_text gir_path_folder(const char *path);
/* Whether a relative path stays inside the folder it starts from, going by its text alone. */
bool gir_path_is_confined(const char *relative);

bool gir_path_is_folder(const char *path);
/* The paths of a folder's regular files that are not hidden, with numbers in their order, and then
 * NULL. */
gir_status gir_list_files(const char ***out, gir_arena *arena, const char *folder,
                          gir_diags *diags);
/* With its parents. It may be there already. */
gir_status gir_make_folder(const char *folder, gir_diags *diags);

#endif
