/* Python's re.match, on the C library's regular expressions. */
#ifndef GIR_FORMATS_QUANTIZED_REGEX_H
#define GIR_FORMATS_QUANTIZED_REGEX_H

#include <regex.h>
#include <stdbool.h>

/* POSIX has no lookahead, so `A(?!B)C` is taken as AC but not AB. That is exact wherever A can
 * match in only one way. */
typedef struct gir_regex {
  regex_t wanted, unwanted;
  bool has_unwanted;
} gir_regex;

/* Gives what is wrong, or NULL, after which the regex is to be freed. */
const char *gir_regex_compile(gir_regex *out, const char *python);
bool gir_regex_matches(const gir_regex *regex, const char *text);
void gir_regex_free(gir_regex *regex);

#endif
