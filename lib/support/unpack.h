/* Unpacks gzip or zstd a piece at a time. Frames, which gzip calls members, may follow one another,
 * and zeros may follow the last. */
#ifndef GIR_SUPPORT_UNPACK_H
#define GIR_SUPPORT_UNPACK_H

#include "support/buffer.h"

/* How much of a file's start tells whether it is packed. */
enum { GIR_PACKED_MAGIC_BYTES = 4 };

typedef struct gir_unpacker gir_unpacker;

typedef enum gir_unpack_state {
  GIR_UNPACK_GOES_ON,
  GIR_UNPACK_MAY_END, /* The input is used up, and may end here. */
  GIR_UNPACK_NEEDS_INPUT,
  GIR_UNPACK_ENDED,
  GIR_UNPACK_DAMAGED,
  GIR_UNPACK_NEEDS_DICTIONARY,
  GIR_UNPACK_WINDOW_TOO_LARGE,
  GIR_UNPACK_OUT_OF_MEMORY
} gir_unpack_state;

bool gir_is_packed(gir_text start);

/* For input that starts so, and is packed. NULL if memory is short. */
gir_unpacker *gir_unpacker_new(gir_text start);
/* Accepts NULL. */
void gir_unpacker_free(gir_unpacker *unpacker);

/* Appends at most `most` bytes, even if it then finds damage, and moves past what it has used. */
gir_unpack_state gir_unpack(gir_buffer *out, gir_unpacker *unpacker, gir_text *packed,
                            uint32_t most);
/* What is wrong if there is no more input in that state, or NULL. */
const char *gir_unpack_problem(const gir_unpacker *unpacker, gir_unpack_state state);

#endif
