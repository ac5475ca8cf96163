#include "formats/config/settings.h"

#include <ctype.h>

struct gir_setting_entry {
  const gir_json *value, *initial;
  const char *follows; /* Another setting, or NULL. */
  bool is_opposite, is_key, is_given;
};

static const gir_json null = {GIR_JSON_NULL, .key = ""};
static const gir_json truths[] = {{GIR_JSON_FALSE, .key = ""}, {GIR_JSON_TRUE, .key = ""}};

static gir_setting_entry *find(gir_tower *t, const char *name) {
  const void *key = gir_intern_find(&t->setting_names, name, strlen(name));
  return key ? &t->settings.items[gir_intern_id(key)] : NULL;
}

/* Gives the name, interned, or NULL if memory is short. */
static const char *put(gir_tower *t, gir_text name, gir_setting_entry entry) {
  const char *key = GIR_VEC_RESERVE(&t->settings, t->settings.count + 1)
                        ? gir_intern(&t->setting_names, name.data, name.size)
                        : NULL;
  if (!gir_builder_check_memory(t->b, key != NULL) && !key)
    return NULL;
  size_t id = gir_intern_id(key);
  if (id == t->settings.count)
    t->settings.count++;
  else
    entry.is_given = t->settings.items[id].is_given;
  t->settings.items[id] = entry;
  t->varies_by_type |= strchr(key, '.') != NULL;
  return key;
}

static const gir_json *parse_group(gir_tower *t, char *text) {
  for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
    *quote = '"';
  const gir_json *group = &null;
  gir_builder_check(t->b, gir_json_parse(&group, &t->model->arena, gir_text_of(text), "a default",
                                         t->b->diags, gir_builder_location(t->b)));
  return t->b->status == GIR_OK ? group : &null;
}

static const gir_json *parse_value(gir_tower *t, const char *name, char *text) {
  if (!*text)
    return &null;
  if (*text == '[' || *text == '{')
    return parse_group(t, text);
  if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0)
    return &truths[*text == 't'];
  gir_json *value = gir_model_alloc(t->model, 1, sizeof *value);
  if (!value)
    return &null;
  bool is_number = isdigit((unsigned char)*text) || *text == '-';
  *value = (gir_json){is_number ? GIR_JSON_NUMBER : GIR_JSON_STRING, .key = name, .text = text};
  return value;
}

/* The entry is the arena's, and is cut into its pieces. */
static void add_entry(gir_tower *t, char *entry) {
  char *value = entry + strcspn(entry, "=:<"), kind = *value;
  assert(kind);
  *value++ = 0;
  char *rest, *name = strtok_r(entry, "|", &rest);
  gir_setting_entry made = {&null, &null, .is_key = kind == '='};
  if (kind == '<') {
    made.is_opposite = *value == '!';
    made.follows = value + made.is_opposite;
  } else {
    made.value = made.initial = parse_value(t, name, value);
  }
  put(t, gir_text_of(name), made);
  for (const char *other; (other = strtok_r(NULL, "|", &rest));)
    put(t, gir_text_of(other), (gir_setting_entry){&null, &null, name, .is_key = made.is_key});
}

static void add_entries(gir_tower *t, const char *entries) {
  char *rest, *text = gir_arena_string(&t->model->arena, gir_text_of(entries));
  gir_builder_check_memory(t->b, text != NULL);
  for (char *entry = text ? strtok_r(text, " ", &rest) : NULL; entry;
       entry = strtok_r(NULL, " ", &rest))
    add_entry(t, entry);
}

void gir_define(gir_tower *t, const char *format, ...) {
  gir_buffer *text = &t->model->scratch;
  va_list arguments;
  va_start(arguments, format);
  text->size = 0;
  gir_buffer_vformat(text, format, arguments);
  va_end(arguments);
  if (gir_builder_check_memory(t->b, !text->failed))
    add_entries(t, gir_buffer_c_string(text));
}

void gir_read_settings(gir_tower *t) {
  add_entries(t, t->family->settings ? t->family->settings : "");
  GIR_FOR_EACH_JSON (value, t->keys) {
    gir_setting_entry *entry = find(t, value->key);
    if (!entry || !entry->is_key)
      continue;
    entry->is_given = true;
    entry = entry->follows ? find(t, entry->follows) : entry;
    /* Of two spellings, a null does not undo the other. */
    if (entry && (entry->value == entry->initial || !gir_json_is_null(value)))
      entry->value = value;
  }
}

bool gir_is_given(gir_tower *t, const char *key) {
  const gir_setting_entry *entry = find(t, key);
  return entry && entry->is_given;
}

static const gir_json *resolve(gir_tower *t, const char *name, bool has_default);

static const gir_json *value_of(gir_tower *t, const gir_setting_entry *entry, bool has_default) {
  if (!entry)
    return &null;
  if (entry->is_opposite)
    return &truths[!gir_flag(t, entry->follows)];
  if (entry->follows)
    return resolve(t, entry->follows, has_default);
  return has_default && gir_json_is_null(entry->value) ? entry->initial : entry->value;
}

static const gir_json *resolve_for_layer(gir_tower *t, const char *name, bool has_default) {
  enum { LONGEST_NAME = 128 };
  const gir_json *value = t->layer->keys ? gir_json_member(t->layer->keys, name) : &null;
  size_t type_size = strlen(t->layer->type), name_size = strlen(name) + 1;
  if (!gir_json_is_null(value) || !t->varies_by_type || type_size + name_size >= LONGEST_NAME)
    return value;
  char typed[LONGEST_NAME];
  memcpy(typed, t->layer->type, type_size);
  typed[type_size] = '.';
  memcpy(typed + type_size + 1, name, name_size);
  return value_of(t, find(t, typed), has_default);
}

static const gir_json *resolve(gir_tower *t, const char *name, bool has_default) {
  const gir_json *value = t->layer ? resolve_for_layer(t, name, has_default) : &null;
  return gir_json_is_null(value) ? value_of(t, find(t, name), has_default) : value;
}

const gir_json *gir_setting(gir_tower *t, const char *name) { return resolve(t, name, false); }

/* One value, under the key that a message should name. */
static gir_json scalar(gir_tower *t, const char *name, bool has_default) {
  const gir_json *found = resolve(t, name, has_default);
  gir_json value = *found;
  if (t->layer && found->kind == GIR_JSON_BEGIN_ARRAY) {
    if (found->count > 0 && found->count < t->layer_count)
      gir_config_fail(t->model, "'%s' lists %" PRIu32 " of the %" PRId64 " layers", found->key,
                      found->count, t->layer_count);
    value = *gir_json_item(found, (size_t)t->layer->index);
  }
  value.key = *found->key ? found->key : name;
  return value;
}

bool gir_flag(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, false);
  return gir_config_flag(t->model, &value, false);
}

int64_t gir_count(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, false);
  return gir_config_count(t->model, &value, 0);
}

int64_t gir_count_or(gir_tower *t, const char *name, int64_t otherwise) {
  int64_t count = gir_count(t, name);
  return count ? count : otherwise;
}

double gir_limit(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, false);
  return gir_config_number(t->model, &value, 0);
}

double gir_probability(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, false);
  double probability = gir_config_number(t->model, &value, 0);
  if (probability >= 1)
    gir_config_fail(t->model, "'%s' must be below 1, not %g", value.key, probability);
  return probability;
}

double gir_factor(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, false);
  return gir_config_number(t->model, &value, 1);
}

int64_t gir_size(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, true);
  int64_t size = gir_config_count(t->model, &value, 0);
  if (size == 0)
    gir_config_fail(t->model, "'%s' must be at least 1", value.key);
  return size ? size : 1;
}

double gir_number(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, true);
  return gir_config_number(t->model, &value, 0);
}

const char *gir_word(gir_tower *t, const char *name) {
  gir_json value = scalar(t, name, true);
  return gir_config_word(t->model, &value, "");
}

bool gir_word_is(gir_tower *t, const char *name, const char *word) {
  return strcmp(gir_word(t, name), word) == 0;
}

double gir_listed_factor(gir_tower *t, const char *name, size_t index) {
  const gir_json *list = gir_config_group(t->model, gir_setting(t, name), GIR_JSON_BEGIN_ARRAY);
  gir_json item = *gir_json_item(list, index);
  item.key = name;
  if (!gir_json_is_null(list) && index >= list->count)
    gir_config_fail(t->model, "'%s' must list at least %zu numbers", name, index + 1);
  return gir_config_number(t->model, &item, 1);
}

bool gir_lists(gir_tower *t, const char *name, int64_t number) {
  const gir_json *list = gir_config_group(t->model, gir_setting(t, name), GIR_JSON_BEGIN_ARRAY);
  bool found = false;
  GIR_FOR_EACH_JSON (item, list) {
    int64_t listed = -1;
    if (!gir_json_as_integer(&listed, item))
      gir_config_fail(t->model, "'%s' must list whole numbers", list->key);
    found |= listed == number;
  }
  return found;
}

void gir_take_sizes(gir_tower *t, const char *object, const char *listed) {
  const gir_json *keys = gir_config_group(t->model, gir_setting(t, object), GIR_JSON_BEGIN_OBJECT);
  char *rest, *text = gir_arena_string(&t->model->arena, gir_text_of(listed));
  gir_builder_check_memory(t->b, text != NULL);
  for (char *name = text ? strtok_r(text, "=", &rest) : NULL; name;
       name = strtok_r(NULL, "=", &rest)) {
    const gir_json *value = gir_json_member(keys, strtok_r(NULL, " ", &rest));
    if (!gir_json_is_null(value))
      put(t, gir_text_of(name), (gir_setting_entry){value, value, .is_key = true});
  }
}
