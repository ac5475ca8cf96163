/* Protocol buffers' wire format, read in place. Nothing is copied or allocated. */
#ifndef GIR_FORMATS_ONNX_WIRE_H
#define GIR_FORMATS_ONNX_WIRE_H

#include "support/base.h"

typedef enum gir_wire_type {
  GIR_WIRE_VARINT = 0,
  GIR_WIRE_FIXED64 = 1,
  GIR_WIRE_BYTES = 2,
  GIR_WIRE_FIXED32 = 5
} gir_wire_type;

/* The member that its type does not use is zero. */
typedef struct gir_wire_field {
  uint32_t number;
  gir_wire_type type;
  int64_t integer; /* A varint, or the bits of a fixed-size number. */
  gir_text bytes;
} gir_wire_field;

/* What is left of a message. A reader that meets bad or missing bytes sets *malformed and ends. */
typedef struct gir_wire_reader {
  gir_text rest;
  bool *malformed;
} gir_wire_reader;

bool gir_wire_next(gir_wire_field *out, gir_wire_reader *reader);
/* The next field with that number. */
bool gir_wire_find(gir_wire_field *out, gir_wire_reader *reader, uint32_t number);
/* The first string or message with that number; its `data` is NULL if there is none. */
gir_text gir_wire_bytes(gir_wire_reader reader, uint32_t number);

/* Reads a repeated number, whether or not it is packed. */
typedef struct gir_wire_numbers {
  gir_wire_reader message;
  uint32_t number;
  gir_wire_type type;
  gir_text packed;
} gir_wire_numbers;

bool gir_wire_next_number(int64_t *out, gir_wire_numbers *numbers);
size_t gir_wire_count_numbers(gir_wire_numbers numbers);

static inline float gir_wire_float(int64_t bits) {
  float value;
  memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
  return value;
}

#endif
