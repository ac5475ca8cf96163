#include "ir/dotted_names.h"

#include <fnmatch.h>
#include <stdio.h>

/* A longer pattern matches nothing. */
enum { LONGEST_PATTERN = 4000 };

static bool matches_between(const char *name, const char *before, gir_text pattern,
                            const char *after) {
  char glob[LONGEST_PATTERN + sizeof "*..*"];
  if (pattern.size > LONGEST_PATTERN)
    return false;
  snprintf(glob, sizeof glob, "%s%.*s%s", before, GIR_TEXT_ARGS(pattern), after);
  return fnmatch(glob, name, 0) == 0;
}

bool gir_name_has_parts(const char *name, gir_text pattern) {
  /* Most patterns are plain words that the name lacks, and fnmatch is slow to find that out. */
  gir_text start = {pattern.data, 0};
  while (start.size < pattern.size && !strchr("*?[\\", pattern.data[start.size]))
    start.size++;
  if (!memmem(name, strlen(name), start.data, start.size))
    return false;
  return matches_between(name, "", pattern, "") || matches_between(name, "*.", pattern, "") ||
         matches_between(name, "", pattern, ".*") || matches_between(name, "*.", pattern, ".*");
}

bool gir_name_has_stretch(const char *name, gir_text pattern) {
  return pattern.size > 0 && matches_between(name, "*", pattern, "*");
}
