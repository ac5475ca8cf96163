/* Rewrites the flags in a message as keyword arguments. The tables of options tell which words are
 * flags and which of those take a value, so no message needs a second wording. */
#include "cost/scenario/values.h"
#include "support/words.h"

#include <gir/gir.h>

#include <ctype.h>

/* The flags that only the tools have, which messages name too. */
static const char tool_flags[] = "calibrate csv diff html input json list-devices perfetto";
/* The words that messages give as the value of an option that takes any text. */
static const char text_values[] = "all batch cpu cuda none seq sum users";

static bool find_option(gir_option *out, gir_text name) {
  static bool (*const tables[])(gir_option *, size_t) = {
      gir_cost_option_at, gir_bindings_option_at, gir_pipeline_option_at, gir_memory_option_at};
  for (size_t table = 0; table < GIR_COUNT_OF(tables); table++)
    for (size_t i = 0; tables[table](out, i); i++)
      if (gir_text_is(name, out->name))
        return true;
  return false;
}

static bool has_any(gir_text word, const char *characters) {
  return strcspn(word.data, characters) < word.size;
}

/* The word at `start`, without the punctuation that follows it. */
static gir_text word_at(const char *start) {
  gir_text word = {start, strcspn(start, " \n")};
  while (word.size > 0 && strchr(",;:.)?", start[word.size - 1]) &&
         !(word.size >= 3 && memcmp(start + word.size - 3, "...", 3) == 0))
    word.size--;
  return word;
}

/* Whether the word after a flag is its value, or else the sentence goes on. */
static bool is_value(gir_text word, const gir_option *option) {
  if (word.size == 0 || word.data[0] == '-')
    return false;
  if (has_any(word, "=0123456789") || gir_text_is(word, option->argument) || gir_text_is(word, "N"))
    return true;
  if (option->type == GIR_OPTION_TEXT)
    return has_any(word, "-_") || gir_is_among(word, text_values);
  for (unsigned i = 0; option->type == GIR_OPTION_CHOICE; i++) {
    gir_text choice = gir_nth_choice(option->argument, i);
    if (choice.size == 0 || gir_text_equal(choice, word))
      return choice.size > 0;
  }
  return false;
}

static void print_keyword(gir_buffer *out, const char *before, gir_text name, const char *after) {
  gir_buffer_string(out, before);
  for (size_t i = 0; i < name.size; i++)
    gir_buffer_char(out, (char)(name.data[i] == '-' ? '_' : name.data[i]));
  gir_buffer_string(out, after);
}

static void print_value(gir_buffer *out, gir_text value, const gir_option *option) {
  bool is_number = strspn(value.data, "0123456789.") >= value.size;
  bool is_bare = is_number || gir_text_is(value, option->argument) || gir_text_is(value, "N");
  gir_buffer_format(out, is_bare ? "%.*s" : "\"%.*s\"", GIR_TEXT_ARGS(value));
}

/* Rewrites the flag at `at`, and gives the end of what that took. NULL if no flag is there. */
static const char *rewrite_flag(gir_buffer *out, const char *at) {
  const char *start = at + (at[1] == '-' ? 2 : 1);
  gir_text name = {start, strspn(start, "abcdefghijklmnopqrstuvwxyz0123456789-_")};
  const char *end = start + name.size;
  gir_option option;
  bool is_option = find_option(&option, name);
  /* Passes take one dash, and one may have the name of an option. */
  bool is_pass = at[1] != '-' && !gir_text_is(name, "max-param-bytes");
  if (is_pass || (*end == '.' && isalpha((unsigned char)end[1])) ||
      (!is_option && !gir_is_among(name, tool_flags)))
    return NULL;
  gir_text value = is_option && *end == ' ' ? word_at(end + 1) : gir_text_of("");
  if (is_option && option.type == GIR_OPTION_FLAG) {
    print_keyword(out, "", name, "=True");
  } else if (is_option && is_value(value, &option)) {
    print_keyword(out, "", name, "=");
    print_value(out, value, &option);
    end = value.data + value.size;
  } else {
    print_keyword(out, "`", name, "`");
  }
  if (strncmp(end, " --", 3) == 0)
    gir_buffer_char(out, ',');
  return end;
}

/* Gives the end of the quotation that opens at `at`, or NULL if none does. */
static const char *skip_quotation(const char *at) {
  if (*at != '\'' && *at != '`')
    return NULL;
  const char *close = at + 1 + strcspn(at + 1, *at == '`' ? "`\n" : "'\n");
  return *close == *at ? close + 1 : NULL;
}

gir_status gir_spell_as_keywords(char **out, const char *text, gir_diags *diags) {
  gir_buffer spelled = {0};
  for (const char *at = text, *end; *at; at = end) {
    bool starts_word = at == text || isspace((unsigned char)at[-1]) || at[-1] == '(';
    end = starts_word && *at == '-' ? rewrite_flag(&spelled, at) : NULL;
    if (end)
      continue;
    end = starts_word ? skip_quotation(at) : NULL;
    end = end ? end : at + 1;
    gir_buffer_append(&spelled, at, (size_t)(end - at));
  }
  return gir_hand_over(out, &spelled, diags);
}
