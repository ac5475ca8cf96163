/* A tower's sizes and switches, by name. A family lists them between spaces:
 *
 *   hidden_size=4096     a key of the config, with its default; `head_dim=` has none
 *   hidden_size|n_embd=  the same, with another spelling
 *   qkv_bias:true        a fixed choice, which a config may only repeat
 *   out_bias<use_bias    whatever that other setting is; <! is the opposite
 *
 * A value is JSON with ' for its quotes, or a bare word. A later entry replaces an earlier one, and
 * a setting that is not listed is null.
 *
 * Within a layer, a setting is first looked for in the config's per_layer_config, and then under
 * the layer's type, as in `sliding_attention.num_attention_heads`. A list gives the layer's item.
 */
#ifndef GIR_FORMATS_CONFIG_SETTINGS_H
#define GIR_FORMATS_CONFIG_SETTINGS_H

#include "formats/config/tower.h"

/* Adds entries, as above. */
void gir_define(gir_tower *t, const char *format, ...) GIR_PRINTF(2, 3);
/* Takes the family's entries, and then the config's values for them. */
void gir_read_settings(gir_tower *t);
/* Whether the config has the key, even as null, and the family reads it. */
bool gir_is_given(gir_tower *t, const char *key);
/* Passes over it, warns of it, or refuses the config. */
void gir_judge_unread_key(gir_tower *t, const gir_json *value);

/* Never NULL. A list stays whole. */
const gir_json *gir_setting(gir_tower *t, const char *name);

/* The rest fail for a value of the wrong kind. A null in the config turns these off: */
bool gir_flag(gir_tower *t, const char *name);
int64_t gir_count(gir_tower *t, const char *name);
double gir_limit(gir_tower *t, const char *name);
double gir_probability(gir_tower *t, const char *name);
double gir_factor(gir_tower *t, const char *name); /* Off is 1. */

/* And leaves these at the family's default: */
int64_t gir_size(gir_tower *t, const char *name); /* At least 1, even after an error. */
double gir_number(gir_tower *t, const char *name);
const char *gir_word(gir_tower *t, const char *name); /* "" if there is none. */
bool gir_word_is(gir_tower *t, const char *name, const char *word);

/* The count or, if that is off, `otherwise`. */
int64_t gir_count_or(gir_tower *t, const char *name, int64_t otherwise);
/* An item of a list that does not go by layer, or 1 if there is no list. */
double gir_listed_factor(gir_tower *t, const char *name, size_t index);
/* Takes the sizes that an object in the config has. They are listed as "setting=key". */
void gir_take_sizes(gir_tower *t, const char *object, const char *listed);
/* Whether a list of numbers has that one. */
bool gir_lists(gir_tower *t, const char *name, int64_t number);

#endif
