/* Where results are kept between runs: $XDG_CACHE_HOME, or else ~/.cache. */
#ifndef GIR_SUPPORT_CACHE_FOLDER_H
#define GIR_SUPPORT_CACHE_FOLDER_H

#include "support/buffer.h"

/* Fills an empty buffer with the path of a folder there, such as "gir/kernels", and tries to make
 * it. False if the user has no home. */
bool gir_cache_folder(gir_buffer *path, const char *relative);

#endif
