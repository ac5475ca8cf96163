/* A file is named after the hash of its key, and holds the key, the code's hash and the code. */
#include "kernels/cuda/code_cache.h"

#include "support/cache_folder.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/output.h"

/* NULL if there is nowhere to keep it. */
static char *path_of(const char *key) {
  gir_buffer path = {0};
  if (gir_cache_folder(&path, "gir/kernels"))
    gir_buffer_format(&path, "/%016" PRIx64, gir_hash_bytes(key, strlen(key)));
  return path.data ? gir_buffer_take(&path) : NULL;
}

static bool unpack(gir_buffer *out, gir_text contents, const char *key) {
  uint64_t hash;
  size_t key_size = strlen(key), start = key_size + sizeof hash;
  if (contents.size <= start || !gir_text_starts_with(contents, key))
    return false;
  memcpy(&hash, contents.data + key_size, sizeof hash);
  if (hash != gir_hash_bytes(contents.data + start, contents.size - start))
    return false;
  gir_buffer_append(out, contents.data + start, contents.size - start);
  return !out->failed;
}

bool gir_code_cache_read(gir_buffer *out, const char *key) {
  char *path = path_of(key);
  gir_file file = {0};
  bool found = path && gir_file_map(&file, path, NULL) == GIR_OK && unpack(out, file.contents, key);
  gir_file_close(&file);
  free(path);
  return found;
}

void gir_code_cache_write(const char *key, gir_text code) {
  char *path = path_of(key);
  gir_output_file file;
  if (path && gir_output_open(&file, path, NULL) == GIR_OK) {
    uint64_t hash = gir_hash_bytes(code.data, code.size);
    gir_output_write(&file, key, strlen(key));
    gir_output_write(&file, &hash, sizeof hash);
    gir_output_write(&file, code.data, code.size);
    gir_output_commit(&file, NULL);
  }
  free(path);
}
