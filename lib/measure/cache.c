#include "measure/cache.h"

#include "support/cache_folder.h"

#include <sqlite3.h>
#include <stdio.h>

#define APPLICATION_ID "1734963789" /* "girM" */
#define FORMAT_VERSION "1"
/* An op that met the power limit has a second row, whose text ends so. */
#define AT_POWER_LIMIT "; at the power limit\n"
enum { BUSY_TIMEOUT_MS = 60000 };

/* Each row is its own transaction, in SQLite's rollback journal: a kill loses at most the op being
 * timed, runs take turns at writing, and the cache stays one file that can be copied. */
static const char schema[] = "CREATE TABLE measurements ("
                             "  device TEXT NOT NULL, libraries TEXT NOT NULL, op TEXT NOT NULL,"
                             "  is_gpu INTEGER NOT NULL, memory_bytes INTEGER NOT NULL,"
                             "  median_us REAL NOT NULL, spread_us REAL NOT NULL,"
                             "  peak_bytes INTEGER NOT NULL, held_bytes INTEGER NOT NULL,"
                             "  PRIMARY KEY (device, libraries, op));"
                             "PRAGMA application_id = " APPLICATION_ID ";"
                             "PRAGMA user_version = " FORMAT_VERSION ";";

struct gir_cache {
  sqlite3 *db;
  char *path;
  bool has_warned;
};

static gir_status fail(gir_cache *cache, gir_diags *diags) {
  return gir_error(diags, GIR_IN_FILE(cache->path),
                   "cannot use this measurement cache: %s; --cache names another, or none",
                   sqlite3_errmsg(cache->db));
}

static char *default_path(void) {
  gir_buffer path = {0};
  gir_buffer_string(&path, gir_cache_folder(&path, "gir") ? "/measurements.db" : "none");
  return gir_buffer_take(&path);
}

static bool execute(gir_cache *cache, const char *sql) {
  return sqlite3_exec(cache->db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

/* Binds the texts to the first parameters. NULL on failure. */
static sqlite3_stmt *prepare(gir_cache *cache, const char *sql, const char *const *texts,
                             int count) {
  sqlite3_stmt *statement = NULL;
  sqlite3_prepare_v2(cache->db, sql, -1, &statement, NULL);
  for (int i = 0; statement && i < count; i++)
    sqlite3_bind_text(statement, i + 1, texts[i], -1, SQLITE_STATIC);
  return statement;
}

/* Moves to a query's next row, if it has one. */
static gir_status next_row(bool *found, gir_cache *cache, sqlite3_stmt *query, gir_diags *diags) {
  int result = query ? sqlite3_step(query) : SQLITE_ERROR;
  *found = result == SQLITE_ROW;
  return *found || result == SQLITE_DONE ? GIR_OK : fail(cache, diags);
}

static gir_status check_format(bool *is_new, gir_cache *cache, gir_diags *diags) {
  sqlite3_stmt *query =
      prepare(cache,
              "SELECT NOT EXISTS (SELECT 1 FROM sqlite_master),"
              " application_id = " APPLICATION_ID ", user_version > " FORMAT_VERSION
              " FROM pragma_application_id, pragma_user_version",
              NULL, 0);
  bool found;
  gir_status status = next_row(&found, cache, query, diags);
  *is_new = found && sqlite3_column_int(query, 0);
  if (found && !*is_new && !sqlite3_column_int(query, 1))
    status = gir_error(diags, GIR_IN_FILE(cache->path), "this database is not a measurement cache");
  else if (found && sqlite3_column_int(query, 2))
    status = gir_error(diags, GIR_IN_FILE(cache->path),
                       "this measurement cache comes from a later gir; upgrade gir");
  sqlite3_finalize(query);
  return status;
}

static gir_status connect(gir_cache *cache, gir_diags *diags) {
  const char *file = strcmp(cache->path, "none") == 0 ? ":memory:" : cache->path;
  if (sqlite3_open_v2(file, &cache->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, NULL) !=
      SQLITE_OK)
    return fail(cache, diags);
  sqlite3_busy_timeout(cache->db, BUSY_TIMEOUT_MS);
  bool is_new;
  GIR_TRY(check_format(&is_new, cache, diags));
  if (!is_new)
    return GIR_OK;
  /* Another run may be making the table too, so look again under the lock. */
  if (!execute(cache, "BEGIN IMMEDIATE"))
    return fail(cache, diags);
  GIR_TRY(check_format(&is_new, cache, diags));
  return (!is_new || execute(cache, schema)) && execute(cache, "COMMIT") ? GIR_OK
                                                                         : fail(cache, diags);
}

gir_status gir_cache_open(gir_cache **out, const char *path, gir_diags *diags) {
  *out = NULL;
  gir_cache *cache = calloc(1, sizeof *cache);
  if (cache)
    cache->path = path ? strdup(path) : default_path();
  gir_status status = cache && cache->path ? connect(cache, diags) : gir_out_of_memory(diags);
  if (status == GIR_OK)
    *out = cache;
  else
    gir_cache_close(cache);
  return status;
}

void gir_cache_close(gir_cache *cache) {
  if (!cache)
    return;
  sqlite3_close(cache->db);
  free(cache->path);
  free(cache);
}

const char *gir_cache_path(const gir_cache *cache) { return cache->path; }

static void copy_column(char *out, size_t size, sqlite3_stmt *query, int column) {
  const char *text = (const char *)sqlite3_column_text(query, column);
  snprintf(out, size, "%s", text ? text : "");
}

/* From a row that starts with the device, its libraries and its memory. */
static gir_device_info device_in(sqlite3_stmt *query) {
  gir_device_info info = {.memory_bytes = sqlite3_column_int64(query, 2)};
  copy_column(info.name, sizeof info.name, query, 0);
  copy_column(info.libraries, sizeof info.libraries, query, 1);
  return info;
}

gir_status gir_cache_find_gpu(bool *found, gir_device_info *out, gir_cache *cache, const char *part,
                              gir_diags *diags) {
  sqlite3_stmt *query =
      prepare(cache,
              "SELECT device, libraries, memory_bytes FROM measurements"
              " WHERE is_gpu AND instr(lower(device), lower(?)) ORDER BY rowid DESC",
              &part, 1);
  gir_status status = next_row(found, cache, query, diags);
  if (*found)
    *out = device_in(query);
  sqlite3_finalize(query);
  return status;
}

#define IS_PLAUSIBLE "median_us BETWEEN 1e-4 AND 1e15"

gir_status gir_cache_list_devices(gir_cached_devices *out, gir_cache *cache, const char *part,
                                  gir_diags *diags) {
  sqlite3_stmt *query =
      prepare(cache,
              "SELECT device, libraries, memory_bytes, is_gpu, instr(lower(device), lower(?)),"
              " max(rowid) AS last FROM measurements WHERE " IS_PLAUSIBLE
              " GROUP BY device, libraries ORDER BY last DESC",
              &part, 1);
  bool found;
  gir_status status;
  while ((status = next_row(&found, cache, query, diags)) == GIR_OK && found) {
    gir_cached_device device = {device_in(query), sqlite3_column_int(query, 3),
                                sqlite3_column_int(query, 4)};
    if (!GIR_VEC_PUSH(out, device)) {
      status = gir_out_of_memory(diags);
      break;
    }
  }
  sqlite3_finalize(query);
  return status;
}

gir_status gir_cache_list_samples(gir_samples *out, gir_arena *arena, gir_cache *cache,
                                  const gir_device_info *device, gir_diags *diags) {
  gir_sample *samples = GIR_ARENA_NEW(arena, gir_sample, GIR_MAX_SAMPLES);
  if (!samples)
    return gir_out_of_memory(diags);
  sqlite3_stmt *query = prepare(cache,
                                "SELECT * FROM (SELECT op, median_us FROM measurements"
                                " WHERE device = ? AND libraries = ? AND " IS_PLAUSIBLE
                                " AND NOT instr(op, '" AT_POWER_LIMIT "')"
                                " ORDER BY rowid DESC LIMIT ?) ORDER BY op",
                                (const char *[]){device->name, device->libraries}, 2);
  if (query)
    sqlite3_bind_int(query, 3, GIR_MAX_SAMPLES);
  *out = (gir_samples){samples};
  bool found;
  gir_status status = next_row(&found, cache, query, diags);
  while (status == GIR_OK && found) {
    const char *op = (const char *)sqlite3_column_text(query, 0);
    op = gir_arena_string(arena, gir_text_of(op ? op : ""));
    samples[out->count++] = (gir_sample){op, sqlite3_column_double(query, 1)};
    status = op ? next_row(&found, cache, query, diags) : gir_out_of_memory(diags);
  }
  sqlite3_finalize(query);
  if (status == GIR_OK && out->count == 0)
    return gir_error(diags, GIR_IN_FILE(cache->path), "nothing was measured on %s", device->name);
  return status;
}

static gir_status get_row(bool *found, gir_measurement *out, gir_cache *cache,
                          const gir_device_info *device, const char *key, const char *suffix,
                          gir_diags *diags) {
  sqlite3_stmt *query =
      prepare(cache,
              "SELECT median_us, spread_us, peak_bytes, held_bytes FROM measurements"
              " WHERE device = ? AND libraries = ? AND op = ? || ?"
              " AND median_us BETWEEN 0 AND 1e15 AND spread_us BETWEEN 0 AND 1e15",
              (const char *[]){device->name, device->libraries, key, suffix}, 4);
  gir_status status = next_row(found, cache, query, diags);
  if (*found)
    *out = (gir_measurement){.outcome = GIR_MEASURED,
                             .median_us = sqlite3_column_double(query, 0),
                             .spread_us = sqlite3_column_double(query, 1),
                             .peak_bytes = sqlite3_column_int64(query, 2),
                             .held_bytes = sqlite3_column_int64(query, 3)};
  sqlite3_finalize(query);
  return status;
}

gir_status gir_cache_get(bool *found, gir_measurement *out, gir_cache *cache,
                         const gir_device_info *device, const char *key, gir_diags *diags) {
  GIR_TRY(get_row(found, out, cache, device, key, "", diags));
  double full_clock_us = out->median_us;
  bool met_limit = false;
  if (*found)
    GIR_TRY(get_row(&met_limit, out, cache, device, key, AT_POWER_LIMIT, diags));
  if (met_limit)
    out->full_clock_us = full_clock_us;
  return GIR_OK;
}

static void put_row(gir_cache *cache, const gir_device_info *device, bool is_gpu, const char *key,
                    const char *suffix, const gir_measurement *measurement, gir_diags *diags) {
  sqlite3_stmt *insert =
      prepare(cache, "INSERT OR REPLACE INTO measurements VALUES (?, ?, ? || ?, ?, ?, ?, ?, ?, ?)",
              (const char *[]){device->name, device->libraries, key, suffix}, 4);
  if (insert) {
    sqlite3_bind_int(insert, 5, is_gpu);
    sqlite3_bind_int64(insert, 6, device->memory_bytes);
    sqlite3_bind_double(insert, 7, measurement->median_us);
    sqlite3_bind_double(insert, 8, measurement->spread_us);
    sqlite3_bind_int64(insert, 9, measurement->peak_bytes);
    sqlite3_bind_int64(insert, 10, measurement->held_bytes);
  }
  if ((!insert || sqlite3_step(insert) != SQLITE_DONE) && !cache->has_warned) {
    gir_warning(diags, GIR_IN_FILE(cache->path), "new measurements are not being kept: %s",
                sqlite3_errmsg(cache->db));
    cache->has_warned = true;
  }
  sqlite3_finalize(insert);
}

void gir_cache_put(gir_cache *cache, const gir_device_info *device, bool is_gpu, const char *key,
                   const gir_measurement *measurement, gir_diags *diags) {
  gir_measurement at_first = *measurement;
  if (measurement->full_clock_us > 0) {
    put_row(cache, device, is_gpu, key, AT_POWER_LIMIT, measurement, diags);
    at_first.median_us = measurement->full_clock_us;
  }
  put_row(cache, device, is_gpu, key, "", &at_first, diags);
}
