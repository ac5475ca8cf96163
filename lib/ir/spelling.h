/* How the text format spells names and strings. */
#ifndef GIR_IR_SPELLING_H
#define GIR_IR_SPELLING_H

#include "support/buffer.h"

/* In double quotes, with \" \\ \n \t, and \xNN for control characters and invalid UTF-8. */
void gir_spell_string(gir_buffer *out, gir_text text);
/* After its sigil, % or @, and quoted only if it must be. */
void gir_spell_name(gir_buffer *out, char sigil, gir_text name);
/* Whether it reads back as a word when bare: an identifier other than true, false, inf and nan. */
bool gir_is_bare_word(gir_text text);

#endif
