/* gzip and zstd. A file unpacks to the same bytes, or fails, whether it is held whole or streamed.
 */
#include "support/file.h"
#include "support/fuzz.h"
#include "support/stream.h"

/* A few kilobytes can unpack to gigabytes, which would only slow the search. */
enum { MOST_BYTES = 1 << 22 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  gir_diags *diags = gir_diags_new();
  const char *path = fuzz_file("packed", data, size);
  gir_stream stream;
  bool is_open = fuzz_succeeded(gir_stream_open(&stream, path, diags), diags);
  while (is_open && !stream.has_ended && stream.window.size < MOST_BYTES)
    gir_stream_slide(&stream, 0);
  if (is_open && stream.has_ended) {
    gir_file file;
    bool is_whole = fuzz_succeeded(gir_file_open(&file, path, diags), diags);
    fuzz_require(is_whole == !stream.problem, "both ways find the same damage", diags);
    fuzz_require(!is_whole || gir_text_equal(file.contents, gir_stream_text(&stream)),
                 "both ways give the same bytes", diags);
    gir_file_close(&file);
  }
  gir_stream_close(&stream);
  gir_diags_free(diags);
  return 0;
}
