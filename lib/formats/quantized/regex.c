#include "formats/quantized/regex.h"

#include "support/buffer.h"
#include "support/text.h"

#include <ctype.h>
#include <stdlib.h>

/* regcomp copies what is repeated and what follows an anchor, so these bound its time and memory.
 */
enum { MOST_BYTES = 4000, MOST_DEPTH = 8, MOST_REPEATS = 16, MOST_SKIPS = 40, ANCHOR_SKIPS = 8 };

/* A group, or the whole pattern. regcomp takes exponential time over loops that can match nothing,
 * and cubic time over a row of parts that can be skipped, so this keeps track of both. */
typedef struct group {
  int needed,
      skips; /* In the open branch: the items that must match text, and those that need not. */
  bool may_be_empty;
  int empty_skips, most_skips; /* Of all branches that may be empty, and of any other. */
} group;

typedef struct translator {
  const char *rest;
  gir_buffer wanted, unwanted;
  gir_buffer *out;
  int depth;
  group groups[MOST_DEPTH + 2];
  const char *problem;
} translator;

/* Counts the item that was just read, whose repetition is still to come. */
static void count_item(translator *t, bool may_be_empty, int skips) {
  group *g = &t->groups[t->depth];
  char next = *t->rest;
  bool is_optional = next == '*' || next == '?' || (next == '{' && !strtol(t->rest + 1, NULL, 10));
  g->needed += !may_be_empty && !is_optional;
  g->skips += skips + is_optional;
  if (may_be_empty && (next == '*' || next == '+'))
    t->problem = "it repeats a group that can match nothing";
  if (g->skips > MOST_SKIPS)
    t->problem = "one branch has more than 40 optional parts, where ^, $ and \\b count as 8";
}

static void end_branch(group *g) {
  g->may_be_empty |= g->needed == 0;
  if (g->needed == 0)
    g->empty_skips += g->skips;
  else if (g->skips > g->most_skips)
    g->most_skips = g->skips;
  g->needed = g->skips = 0;
}

static void translate_escape(translator *t, bool in_set) {
  char c = *t->rest;
  t->rest += c != 0;
  if (c == 'd' || c == 'w')
    gir_buffer_format(t->out, in_set ? "%s" : "[%s]", c == 'd' ? "0-9" : "[:alnum:]_");
  else if (c == 'b' && !in_set)
    gir_buffer_string(t->out, "\\b");
  else if (!c || isalnum((unsigned char)c))
    t->problem = "of the escapes by a letter or a digit, only \\d, \\w and \\b are known";
  else
    gir_buffer_format(t->out, in_set ? "[.%c.]" : c == '^' ? "\\%c" : "[%c]", c);
  if (!in_set)
    count_item(t, c == 'b', c == 'b' ? ANCHOR_SKIPS : 0);
}

static void translate_set(translator *t) {
  gir_buffer_char(t->out, '[');
  while (*t->rest && *t->rest != ']') {
    char c = *t->rest++;
    if (c == '\\')
      translate_escape(t, true);
    else
      gir_buffer_char(t->out, c);
  }
}

static void open_group(translator *t) {
  bool looks_ahead = gir_after_prefix(t->rest, "?!") && t->depth == 0;
  if (looks_ahead) {
    t->out = &t->unwanted;
    gir_buffer_format(t->out, "%s%s", t->out->size ? "|" : "", gir_buffer_c_string(&t->wanted));
  }
  if (looks_ahead || gir_after_prefix(t->rest, "?:"))
    t->rest += 2;
  else if (*t->rest == '?')
    t->problem = "of the groups that begin with '(?', only '(?:' and an outermost '(?!' are known";
  if (++t->depth > MOST_DEPTH || t->unwanted.size > MOST_BYTES)
    t->problem = "its groups are nested more than 8 deep, or look ahead too often";
  t->groups[t->depth] = (group){0};
  gir_buffer_char(t->out, '(');
}

static void close_group(translator *t) {
  gir_buffer_char(t->out, ')');
  if (t->depth == 0 || *t->rest == '{') {
    t->problem = "a ')' closes nothing, or has a count after it";
    return;
  }
  group *closed = &t->groups[t->depth--];
  end_branch(closed);
  count_item(t, closed->may_be_empty, closed->empty_skips + closed->most_skips);
  if (t->depth == 0)
    t->out = &t->wanted;
}

/* A set ends here too, with its bracket. */
static void translate_character(translator *t, char c) {
  bool is_anchor = c == '^' || c == '$';
  gir_buffer_char(t->out, c);
  if (c == '|')
    end_branch(&t->groups[t->depth]);
  else
    count_item(t, is_anchor, is_anchor ? ANCHOR_SKIPS : 0);
}

/* Whether a repetition is lazy or possessive makes no difference to whether a name matches. */
static void translate_repetition(translator *t, char c) {
  size_t length = c == '{' ? strspn(t->rest, "0123456789,") : 0;
  const char *comma = memchr(t->rest, ',', length);
  if (c == '{' && (t->rest[length++] != '}' || strtol(t->rest, NULL, 10) > MOST_REPEATS ||
                   (comma && strtol(comma + 1, NULL, 10) > MOST_REPEATS))) {
    t->problem = "a count in braces must be at most 16";
    return;
  }
  gir_buffer_format(t->out, "%c%.*s", c, (int)length, t->rest);
  t->rest += length;
  t->rest += *t->rest == '?' || *t->rest == '+';
  if (*t->rest && strchr("*+?{", *t->rest))
    t->problem = "it repeats a repetition";
}

static void translate(translator *t) {
  while (*t->rest && !t->problem) {
    char c = *t->rest++;
    if (c == '\\')
      translate_escape(t, false);
    else if (c == '[')
      translate_set(t);
    else if (c == '(')
      open_group(t);
    else if (c == ')')
      close_group(t);
    else if (strchr("*+?{", c))
      translate_repetition(t, c);
    else
      translate_character(t, c);
  }
}

static bool compile(regex_t *out, const gir_buffer *text) {
  gir_buffer anchored = {0};
  gir_buffer_format(&anchored, "^(%s)", gir_buffer_c_string(text));
  bool is_valid = !text->failed && !anchored.failed &&
                  regcomp(out, gir_buffer_c_string(&anchored), REG_EXTENDED | REG_NOSUB) == 0;
  gir_buffer_free(&anchored);
  return is_valid;
}

const char *gir_regex_compile(gir_regex *out, const char *python) {
  static const char invalid[] = "it is not a regular expression";
  if (strlen(python) > MOST_BYTES)
    return "it is longer than 4000 bytes";
  translator t = {python};
  t.out = &t.wanted;
  translate(&t);
  out->has_unwanted = t.unwanted.size > 0;
  if (!t.problem && !compile(&out->wanted, &t.wanted))
    t.problem = invalid;
  if (!t.problem && out->has_unwanted && !compile(&out->unwanted, &t.unwanted)) {
    regfree(&out->wanted);
    t.problem = invalid;
  }
  gir_buffer_free(&t.wanted);
  gir_buffer_free(&t.unwanted);
  return t.problem;
}

bool gir_regex_matches(const gir_regex *regex, const char *text) {
  return regexec(&regex->wanted, text, 0, NULL, 0) == 0 &&
         !(regex->has_unwanted && regexec(&regex->unwanted, text, 0, NULL, 0) == 0);
}

void gir_regex_free(gir_regex *regex) {
  regfree(&regex->wanted);
  if (regex->has_unwanted)
    regfree(&regex->unwanted);
}
