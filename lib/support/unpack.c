#include "support/unpack.h"

#include "support/text.h"

#include <limits.h>
#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

/* The second is the most that `zstd --long` writes. */
enum { GZIP_WINDOW_BITS = 16 + MAX_WBITS, ZSTD_WINDOW_BITS = 31 };

struct gir_unpacker {
  ZSTD_DCtx *zstd; /* NULL for gzip. */
  z_stream zlib;
  bool is_between_frames;
};

static bool is_gzip(gir_text start) { return gir_text_starts_with(start, "\x1f\x8b"); }

/* A file may also start with a frame to skip, as pzstd's do. */
static bool is_zstd(gir_text start) {
  return gir_text_starts_with(start, "\x28\xb5\x2f\xfd") ||
         (start.size >= GIR_PACKED_MAGIC_BYTES && (start.data[0] & 0xf0) == 0x50 &&
          memcmp(start.data + 1, "\x2a\x4d\x18", 3) == 0);
}

bool gir_is_packed(gir_text start) { return is_gzip(start) || is_zstd(start); }

gir_unpacker *gir_unpacker_new(gir_text start) {
  gir_unpacker *unpacker = calloc(1, sizeof *unpacker);
  if (!unpacker)
    return NULL;
  if (is_gzip(start)) {
    if (inflateInit2(&unpacker->zlib, GZIP_WINDOW_BITS) == Z_OK)
      return unpacker;
  } else if ((unpacker->zstd = ZSTD_createDCtx())) {
    ZSTD_DCtx_setParameter(unpacker->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS);
    return unpacker;
  }
  free(unpacker);
  return NULL;
}

void gir_unpacker_free(gir_unpacker *unpacker) {
  if (unpacker && unpacker->zstd)
    ZSTD_freeDCtx(unpacker->zstd);
  else if (unpacker)
    inflateEnd(&unpacker->zlib);
  free(unpacker);
}

static gir_unpack_state unpack_gzip(gir_buffer *out, gir_unpacker *unpacker, gir_text *packed,
                                    uint32_t most) {
  z_stream *zlib = &unpacker->zlib;
  uInt offered = packed->size < UINT_MAX ? (uInt)packed->size : UINT_MAX;
  zlib->next_in = (const Bytef *)packed->data;
  zlib->avail_in = offered;
  zlib->next_out = (Bytef *)out->data + out->size;
  zlib->avail_out = most;
  int result = inflate(zlib, Z_NO_FLUSH);
  out->size += most - zlib->avail_out;
  gir_text_take(packed, offered - zlib->avail_in);

  unpacker->is_between_frames = result == Z_STREAM_END;
  switch (unpacker->is_between_frames ? inflateReset(zlib) : result) {
  case Z_OK:
    return GIR_UNPACK_GOES_ON;
  case Z_BUF_ERROR:
    return GIR_UNPACK_NEEDS_INPUT;
  case Z_MEM_ERROR:
    return GIR_UNPACK_OUT_OF_MEMORY;
  default:
    return GIR_UNPACK_DAMAGED;
  }
}

/* A call of libzstd that finds damage does not say what it wrote first. So one call only writes
 * what is decoded already, and the next only reads. */
static gir_unpack_state unpack_zstd(gir_buffer *out, gir_unpacker *unpacker, gir_text *packed,
                                    uint32_t most) {
  ZSTD_outBuffer room = {out->data + out->size, most, 0};
  ZSTD_inBuffer input = {packed->data, 0, 0};
  size_t result = ZSTD_decompressStream(unpacker->zstd, &room, &input);
  if (room.pos == 0 && !ZSTD_isError(result)) {
    if (packed->size == 0)
      return GIR_UNPACK_NEEDS_INPUT;
    room.size = 0;
    input.size = packed->size;
    result = ZSTD_decompressStream(unpacker->zstd, &room, &input);
  }
  out->size += room.pos;
  gir_text_take(packed, input.pos);

  unpacker->is_between_frames = result == 0;
  switch (ZSTD_getErrorCode(result)) {
  case ZSTD_error_no_error:
    return GIR_UNPACK_GOES_ON;
  case ZSTD_error_dictionary_wrong:
    return GIR_UNPACK_NEEDS_DICTIONARY;
  case ZSTD_error_frameParameter_windowTooLarge:
    return GIR_UNPACK_WINDOW_TOO_LARGE;
  case ZSTD_error_memory_allocation:
    return GIR_UNPACK_OUT_OF_MEMORY;
  default:
    return GIR_UNPACK_DAMAGED;
  }
}

gir_unpack_state gir_unpack(gir_buffer *out, gir_unpacker *unpacker, gir_text *packed,
                            uint32_t most) {
  if (unpacker->is_between_frames && (packed->size == 0 || *packed->data == 0))
    return packed->size == 0 ? GIR_UNPACK_MAY_END : GIR_UNPACK_ENDED;
  if (!gir_buffer_reserve(out, most))
    return GIR_UNPACK_OUT_OF_MEMORY;
  return (unpacker->zstd ? unpack_zstd : unpack_gzip)(out, unpacker, packed, most);
}

const char *gir_unpack_problem(const gir_unpacker *unpacker, gir_unpack_state state) {
  switch (state) {
  case GIR_UNPACK_NEEDS_INPUT:
    return unpacker->zstd ? "the zstd data is cut off" : "the gzip data is cut off";
  case GIR_UNPACK_DAMAGED:
    return unpacker->zstd ? "the zstd data is damaged" : "the gzip data is damaged";
  case GIR_UNPACK_NEEDS_DICTIONARY:
    return "the zstd data needs the dictionary that it was made with";
  case GIR_UNPACK_WINDOW_TOO_LARGE:
    return "the zstd data needs a window above the limit of 2 GiB";
  case GIR_UNPACK_OUT_OF_MEMORY:
    return "out of memory";
  default:
    return NULL;
  }
}
