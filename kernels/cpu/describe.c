#include "kernels/cpu/describe.h"

#include "kernels/cpu/gemm.h"

#include <stdio.h>
#include <unistd.h>

enum { LINE_SIZE = 256, MOST_CACHE_BYTES = 32 << 20 };

/* What follows the key and a colon on the first line that starts with it. NULL if there is none. */
static const char *read_field(char line[LINE_SIZE], const char *path, const char *key) {
  FILE *file = fopen(path, "re");
  if (!file)
    return NULL;
  bool found = false;
  while (!found && fgets(line, LINE_SIZE, file))
    found = gir_text_starts_with(gir_text_of(line), key);
  fclose(file);
  if (!found)
    return NULL;
  line[strcspn(line, "\n")] = '\0';
  const char *rest = line + strlen(key);
  return rest + strspn(rest, " \t:");
}

/* 0 if it is absent or not a number. */
static int64_t read_number(const char *path, const char *key) {
  char line[LINE_SIZE];
  const char *text = read_field(line, path, key);
  return text ? strtoll(text, NULL, 10) : 0;
}

/* 0 if no container limits the memory. */
static int64_t container_bytes(void) { return read_number("/sys/fs/cgroup/memory.max", ""); }

int64_t gir_cpu_memory_bytes(void) {
  int64_t physical = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t limit = container_bytes();
  return limit > 0 ? gir_min_i64(physical, limit) : physical;
}

/* A container's limit counts, since the system ends a process that passes it. */
static void describe_memory(gir_device_info *out) {
  out->memory_bytes = gir_cpu_memory_bytes();
  int64_t available = read_number("/proc/meminfo", "MemAvailable") * 1024;
  out->free_bytes = available > 0 ? available : out->memory_bytes;
  int64_t limit = container_bytes();
  if (limit > 0) {
    int64_t taken = read_number("/sys/fs/cgroup/memory.stat", "anon ");
    out->free_bytes = gir_min_i64(out->free_bytes, gir_max_i64(limit - taken, 0));
  }
}

void gir_cpu_describe(gir_device_info *out, int64_t threads) {
  char line[LINE_SIZE];
  const char *model = read_field(line, "/proc/cpuinfo", "model name");
  /* A server's last cache is shared by many cores, and one program gets only a part of it. */
  int64_t cache = read_number("/sys/devices/system/cpu/cpu0/cache/index3/size", "") * 1024;
  *out = (gir_device_info){.cache_bytes =
                               cache > 0 ? gir_min_i64(cache, MOST_CACHE_BYTES) : MOST_CACHE_BYTES};
  snprintf(out->name, sizeof out->name, "%.96s, %d thread%s", model ? model : "CPU", (int)threads,
           threads == 1 ? "" : "s");
  describe_memory(out);
  snprintf(out->libraries, sizeof out->libraries, "gir %s, %s", gir_version(),
           gir_cpu_gemm_instructions());
}
