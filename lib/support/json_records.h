/* JSON of any size, read a piece at a time, so that damage inside one piece loses no other.
 *
 * A piece is parsed by a function, which may run several times on it: again if the window ended
 * inside it, and leniently if it is not valid JSON. So the function only fills in its context, and
 * the caller acts on that afterwards. */
#ifndef GIR_SUPPORT_JSON_RECORDS_H
#define GIR_SUPPORT_JSON_RECORDS_H

#include "support/json_reader.h"
#include "support/stream.h"

/* False if the piece is not what was wanted. It need not check the reader's error. */
typedef bool gir_json_parser(void *context, gir_json_reader *json);

typedef struct gir_json_damage {
  size_t count;
  uint64_t first_offset;
  const char *first_cause;
} gir_json_damage;

typedef struct gir_json_records {
  gir_stream *stream;
  gir_json_reader json;
  gir_json_damage repaired, dropped;
  bool is_cut_off;
  size_t count; /* Of the records read from the current list. */
} gir_json_records;

/* Skips a byte order mark. */
gir_json_records gir_json_records_of(gir_stream *stream);
void gir_json_records_free(gir_json_records *records);

/* Parses from where the last piece ended. After a failure, the reader is there again. */
bool gir_json_parse_piece(gir_json_records *records, gir_json_parser *parse, void *context);
/* Parses the next good object of the array that the reader is in or, outside any, of a series of
 * objects. The parser starts inside the object. False at the end. */
bool gir_json_next_record(gir_json_records *records, gir_json_parser *parse, void *context);
/* Gives up on the outermost object up to a member with one of these keys, which have their quotes.
 * The list ends with NULL. False if there is none. */
bool gir_json_resume_at_key(gir_json_records *records, const char *const *keys);

/* Warns about whatever was wrong with the input. */
void gir_json_report_damage(const gir_json_records *records, gir_diags *diags);

#endif
