/* Compiled kernels, kept between runs in the user's cache folder. Any trouble with that folder
 * only means compiling again. */
#ifndef GIR_KERNELS_CUDA_CODE_CACHE_H
#define GIR_KERNELS_CUDA_CODE_CACHE_H

#include "support/buffer.h"

/* Appends the code. False if there is none, or its file is damaged. */
bool gir_code_cache_read(gir_buffer *out, const char *key);
void gir_code_cache_write(const char *key, gir_text code);

#endif
