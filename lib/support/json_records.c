#include "support/json_records.h"

#include "support/utf8.h"

/* A piece that ends this near the window's end might read differently with more text. */
enum { MARGIN = 2 * GIR_JSON_LOOKAHEAD };

gir_json_records gir_json_records_of(gir_stream *stream) {
  gir_text text = gir_stream_text(stream);
  gir_json_records records = {stream, gir_json_reader_of(text)};
  records.json.position = text.size - gir_utf8_skip_bom(text).size;
  return records;
}

void gir_json_records_free(gir_json_records *records) { gir_json_reader_free(&records->json); }

static void note(gir_json_damage *damage, const gir_json_records *records, size_t position,
                 const char *cause) {
  if (damage->count++ == 0)
    *damage = (gir_json_damage){1, records->stream->offset + position, cause};
}

static bool wants_more(const gir_json_records *records) {
  return records->json.position + MARGIN > records->json.input.size && !records->stream->has_ended;
}

/* Keeps the text from the reader's position on. */
static void slide(gir_json_records *records) {
  gir_stream_slide(records->stream, records->json.position);
  records->json.input = gir_stream_text(records->stream);
  records->json.position = 0;
}

typedef struct outcome {
  const char *error;
  size_t length; /* Up to the error. */
} outcome;

static outcome attempt(gir_json_records *records, bool is_record, gir_json_parser *parse,
                       void *context) {
  gir_json_reader *json = &records->json;
  for (size_t depth = json->depth;; slide(records)) {
    size_t start = json->position;
    gir_json_token last = json->last;
    bool is_wanted = (!is_record || gir_json_enter(json, GIR_JSON_BEGIN_OBJECT)) &&
                     parse(context, json) && (!is_record || json->depth == depth);
    outcome result = {json->error, json->position - start};
    if (!result.error && !is_wanted)
      result.error = "a field is missing or out of range";
    bool is_final = !wants_more(records);
    if (is_final && !result.error)
      return result;
    json->position = start;
    json->depth = depth;
    json->last = last;
    json->error = NULL;
    if (is_final)
      return result;
  }
}

/* A failure gives the strict reader's complaint, or the lenient one's if the text ran out. */
static outcome parse_or_repair(gir_json_records *records, bool is_record, gir_json_parser *parse,
                               void *context) {
  gir_json_reader *json = &records->json;
  outcome strict = attempt(records, is_record, parse, context);
  if (!strict.error)
    return strict;
  json->is_lenient = true;
  outcome lenient = attempt(records, is_record, parse, context);
  json->is_lenient = false;
  if (!lenient.error)
    note(&records->repaired, records, json->position - lenient.length + strict.length,
         strict.error);
  return !lenient.error || json->position + lenient.length == json->input.size ? lenient : strict;
}

bool gir_json_parse_piece(gir_json_records *records, gir_json_parser *parse, void *context) {
  outcome result = parse_or_repair(records, false, parse, context);
  size_t stop = records->json.position + result.length;
  if (result.error && stop == records->json.input.size)
    records->is_cut_off = true;
  else if (result.error)
    note(&records->dropped, records, stop, result.error);
  return !result.error;
}

/* Moves to the next character that is not a space. False at the end of the input. */
static bool find_text(gir_json_records *records) {
  gir_json_reader *json = &records->json;
  for (;; json->position++) {
    if (wants_more(records))
      slide(records);
    if (json->position == json->input.size)
      return false;
    if (!gir_json_is_space(json->input.data[json->position]))
      return true;
  }
}

/* Whether the bracket at the reader's position ends the list, going by what follows it. */
static bool ends_list(const gir_json_reader *json) {
  size_t at = json->position + 1, commas = 0;
  for (; at < json->input.size && at < json->position + MARGIN; at++) {
    char c = json->input.data[at];
    if (!gir_json_is_space(c) && (c != ',' || commas++))
      return json->depth > 1 && c == (commas ? '"' : '}');
  }
  return true;
}

static bool read_record(gir_json_records *records, gir_json_parser *parse, void *context,
                        outcome *failure) {
  records->json.last = GIR_JSON_END;
  *failure = parse_or_repair(records, true, parse, context);
  records->count += !failure->error;
  return !failure->error;
}

/* After damage, tries each object that is not a member's value until one is a record. */
static bool recover(gir_json_records *records, gir_json_parser *parse, void *context) {
  gir_json_reader *json = &records->json;
  outcome failure;
  for (char previous = json->input.data[json->position++]; find_text(records); json->position++) {
    char c = json->input.data[json->position];
    bool starts_line = json->position > 0 && json->input.data[json->position - 1] == '\n';
    if (c == '{' && (previous != ':' || starts_line) &&
        read_record(records, parse, context, &failure))
      return true;
    previous = c;
  }
  return false;
}

bool gir_json_next_record(gir_json_records *records, gir_json_parser *parse, void *context) {
  gir_json_reader *json = &records->json;
  size_t commas = 0;
  for (; find_text(records) && json->input.data[json->position] == ','; json->position++)
    commas++;
  if (json->position == json->input.size) {
    records->is_cut_off |= json->depth > 0;
    return false;
  }
  char first = json->input.data[json->position];
  bool is_end = json->depth > 0 && first == ']' && ends_list(json);
  if (commas != (json->depth > 0 && records->count > 0 && !is_end))
    note(&records->repaired, records, json->position, "a comma is missing or left over");
  if (is_end) {
    json->position++;
    json->depth--;
    json->last = GIR_JSON_END_ARRAY;
    records->count = 0;
    return false;
  }
  outcome failure = {"expected '{'", 0};
  if (first == '{' && read_record(records, parse, context, &failure))
    return true;
  size_t stop = json->position + failure.length;
  bool ran_out = stop == json->input.size;
  gir_json_damage dropped = records->dropped;
  note(&dropped, records, stop, failure.error);
  bool has_recovered = recover(records, parse, context);
  if (ran_out && !has_recovered)
    records->is_cut_off = true;
  else
    records->dropped = dropped;
  return has_recovered;
}

bool gir_json_resume_at_key(gir_json_records *records, const char *const *keys) {
  gir_json_reader *json = &records->json;
  for (; find_text(records); json->position++) {
    gir_text rest = {json->input.data + json->position, json->input.size - json->position};
    for (const char *const *key = keys; *key; key++) {
      if (gir_text_starts_with(rest, *key)) {
        json->last = GIR_JSON_BEGIN_OBJECT;
        return true;
      }
    }
  }
  return false;
}

void gir_json_report_damage(const gir_json_records *records, gir_diags *diags) {
  gir_location where = GIR_IN_FILE(records->stream->name);
  const gir_json_damage *repaired = &records->repaired, *dropped = &records->dropped;
  if (repaired->count)
    gir_warning(diags, where,
                "not valid JSON in %zu place%s, first at byte %" PRIu64 " (%s); nothing was lost",
                repaired->count, repaired->count == 1 ? "" : "s", repaired->first_offset,
                repaired->first_cause);
  if (dropped->count)
    gir_warning(diags, where, "left out %zu damaged part%s, first at byte %" PRIu64 " (%s)",
                dropped->count, dropped->count == 1 ? "" : "s", dropped->first_offset,
                dropped->first_cause);
  if (records->stream->problem || records->is_cut_off)
    gir_warning(diags, where, "%s; the figures cover what comes before",
                records->stream->problem ? records->stream->problem : "the file is cut off");
}
