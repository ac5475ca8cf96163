#include "formats/onnx/wire.h"

#include "support/text.h"

#include <pb_decode.h>

enum { TYPE_BITS = 3, TYPE_MASK = 7, CONTINUES = 0x80 };

/* A size of 0 means that the bytes are bad. */
typedef struct sized_number {
  int64_t value;
  size_t size;
} sized_number;

static sized_number decode_number(gir_text text, gir_wire_type type) {
  pb_istream_t stream = pb_istream_from_buffer((const pb_byte_t *)text.data, text.size);
  uint64_t wide = 0;
  uint32_t narrow = 0;
  bool decoded = (type == GIR_WIRE_VARINT && pb_decode_varint(&stream, &wide)) ||
                 (type == GIR_WIRE_FIXED64 && pb_decode_fixed64(&stream, &wide)) ||
                 (type == GIR_WIRE_FIXED32 && pb_decode_fixed32(&stream, &narrow));
  return (sized_number){(int64_t)(wide | narrow), decoded ? text.size - stream.bytes_left : 0};
}

/* Nearly every tag and length is one or two bytes, for which setting up a stream would be most of
 * the cost. */
static inline bool read_number(int64_t *out, gir_text *text, gir_wire_type type) {
  const unsigned char *bytes = (const unsigned char *)text->data;
  bool may_be_short = type == GIR_WIRE_VARINT && text->size > 0;
  sized_number number;
  if (may_be_short && bytes[0] < CONTINUES)
    number = (sized_number){bytes[0], 1};
  else if (may_be_short && text->size > 1 && bytes[1] < CONTINUES)
    number = (sized_number){bytes[0] - CONTINUES + bytes[1] * CONTINUES, 2};
  else
    number = decode_number(*text, type);
  *out = number.value;
  gir_text_take(text, number.size);
  return number.size > 0;
}

static bool give_up(gir_wire_reader *reader) {
  *reader->malformed = true;
  reader->rest.size = 0;
  return false;
}

/* False if the bytes are bad. */
static inline __attribute__((always_inline)) bool read_field(gir_wire_field *out, gir_text *rest) {
  int64_t tag, size;
  if (!read_number(&tag, rest, GIR_WIRE_VARINT) || tag <= TYPE_MASK || tag > UINT32_MAX)
    return false;
  *out = (gir_wire_field){(uint32_t)(tag >> TYPE_BITS), (gir_wire_type)(tag & TYPE_MASK)};
  if (out->type != GIR_WIRE_BYTES)
    return read_number(&out->integer, rest, out->type);
  if (!read_number(&size, rest, GIR_WIRE_VARINT) || (uint64_t)size > rest->size)
    return false;
  out->bytes = gir_text_take(rest, (size_t)size);
  return true;
}

/* These two work on copies, which can stay in registers. */

bool gir_wire_next(gir_wire_field *out, gir_wire_reader *reader) {
  gir_text rest = reader->rest;
  if (rest.size == 0)
    return false;
  if (!read_field(out, &rest))
    return give_up(reader);
  reader->rest = rest;
  return true;
}

bool gir_wire_find(gir_wire_field *out, gir_wire_reader *reader, uint32_t number) {
  gir_text rest = reader->rest;
  gir_wire_field field = {0};
  while (rest.size > 0 && field.number != number)
    if (!read_field(&field, &rest))
      return give_up(reader);
  reader->rest = rest;
  *out = field;
  return field.number == number;
}

gir_text gir_wire_bytes(gir_wire_reader reader, uint32_t number) {
  gir_wire_field field;
  return gir_wire_find(&field, &reader, number) ? field.bytes : (gir_text){0};
}

bool gir_wire_next_number(int64_t *out, gir_wire_numbers *numbers) {
  while (numbers->packed.size == 0) {
    gir_wire_field field;
    if (!gir_wire_find(&field, &numbers->message, numbers->number))
      return false;
    *out = field.integer;
    if (field.type != GIR_WIRE_BYTES)
      return field.type == numbers->type || give_up(&numbers->message);
    numbers->packed = field.bytes;
  }
  return read_number(out, &numbers->packed, numbers->type) || give_up(&numbers->message);
}

size_t gir_wire_count_numbers(gir_wire_numbers numbers) {
  size_t count = 0;
  for (int64_t number; gir_wire_next_number(&number, &numbers);)
    count++;
  return count;
}
