#include "core/driver/selection.h"

#include <stdlib.h>
#include <string.h>

#include "backends/builtin.h"
#include "base/error.h"
#include "base/library.h"
#include "base/options.h"
#include "base/paths.h"
#include "base/rank.h"

enum { MOST_CANDIDATES = 32 };

typedef struct {
    const char *name; /* or a plug-in's path */
    const weir__builtin_t *builtin;
} candidate_t;

typedef struct {
    candidate_t candidates[MOST_CANDIDATES];
    size_t count;
    size_t plugins;
    bool has_auto;
    char *text; /* what the names point into */
} list_t;

/* ---- Tables ---- */

static weir_status_t check_required_slots(const weir_backend_t *table) {
#define SLOT(name)                                                                                                     \
    { #name, table->name != NULL }
    const struct {
        const char *name;
        bool present;
    } slots[] = {
        SLOT(open),
        SLOT(close),
        SLOT(device_describe),
        SLOT(device_bind),
        SLOT(device_restore),
        SLOT(translate),
        SLOT(stream_create),
        SLOT(stream_destroy),
        SLOT(stream_synchronize),
        SLOT(stream_wait_event),
        SLOT(event_create),
        SLOT(event_destroy),
        SLOT(event_record),
        SLOT(event_synchronize),
        SLOT(memory_alloc),
        SLOT(memory_free),
        SLOT(copy),
    };
#undef SLOT
    for (size_t i = 0; i < sizeof slots / sizeof *slots; i++) {
        if (!slots[i].present)
            return WEIR__FAIL(WEIR_ERROR_BACKEND, "its table lacks the required `%s`", slots[i].name);
    }
    return WEIR_OK;
}

/* Copies the part of a backend's table that both sides know. */
static weir_status_t read_table(weir__driver_t *driver, weir_backend_entry_fn entry, weir_backend_t *out) {
    const weir_backend_t *table = entry(&driver->host);
    if (table == NULL) return WEIR__FAIL(WEIR_ERROR_BACKEND, "it needs a newer Weir than %s", weir_version());
    size_t size = weir__min(table->struct_size, sizeof *out) / sizeof(void *) * sizeof(void *);
    *out = (weir_backend_t){0};
    memcpy(out, table, size);
    out->struct_size = size;
    return out->name != NULL ? WEIR_OK : WEIR__FAIL(WEIR_ERROR_BACKEND, "its table has no name");
}

static weir_status_t load_table(weir__driver_t *driver, const candidate_t *candidate, weir_backend_t *out) {
    if (candidate->builtin != NULL) return read_table(driver, candidate->builtin->entry, out);
    static const weir_backend_symbol_t symbols[] = {
        {"weir_backend_entry_2", 0, WEIR_BACKEND_SYMBOL_OPTIONAL},
        {"weir_backend_entry", sizeof(weir_backend_entry_fn), WEIR_BACKEND_SYMBOL_OPTIONAL},
        {NULL, 0, 0}};
    weir_backend_entry_fn entries[2] = {NULL};
    char path[PATH_MAX];
    weir_status_t status = weir__path_expand(path, candidate->name);
    if (status == WEIR_OK)
        status = weir__library_load((const char *const[]){path, NULL}, symbols, (void *)entries, NULL);
    if (status == WEIR_OK && entries[0] == NULL) {
        return WEIR__FAIL(
            WEIR_ERROR_BACKEND,
            entries[1] != NULL
                ? "the plug-in was built for Weir 0.2 or earlier; rebuild it with this release's backend.h"
                : "it lacks the symbol weir_backend_entry, so it is no plug-in of Weir's");
    }
    if (status == WEIR_OK) status = read_table(driver, entries[0], out);
    return status == WEIR_OK ? check_required_slots(out) : status;
}

/* ---- Keys ---- */

typedef struct {
    weir_backend_t tables[MOST_CANDIDATES];
    size_t count;
    bool for_recovery;
} known_t;

static void know_builtins(weir__driver_t *driver, known_t *known) {
    for (const weir__builtin_t *builtin = weir__builtins; builtin->name != NULL; builtin++) {
        if (strcmp(known->tables[0].name, builtin->name) == 0) continue;
        known->tables[known->count++] = *builtin->entry(&driver->host);
    }
}

static bool is_listed(const char *const *keys, const char *key) {
    while (keys != NULL && *keys != NULL && strcmp(*keys, key) != 0) keys++;
    return keys != NULL && *keys != NULL;
}

static void append_keys(const char *name, const char *const *keys) {
    for (; keys != NULL && *keys != NULL; keys++) weir__error_append(" %s.%s", name, *keys);
}

/* With `lenient`, a key of no known backend passes: it may be that of a plug-in that is not loaded. */
static weir_status_t check_key(const known_t *known, const char *key, bool lenient) {
    if (!known->for_recovery && weir__is_core_key(key, strlen(key))) return WEIR_OK;
    for (const weir_backend_t *table = known->tables; table < known->tables + known->count; table++) {
        size_t length = strlen(table->name);
        if (strncmp(key, table->name, length) != 0 || key[length] != '.') continue;
        if (is_listed(table->stream_keys, key + length + 1)) return WEIR_OK;
        if (!known->for_recovery && is_listed(table->keys, key + length + 1)) return WEIR_OK;
        lenient = false;
    }
    if (lenient && strchr(key, '.') != NULL) return WEIR_OK;

    weir__error_set(0, "unknown option \"%.200s\"; the valid ones%s are:", key,
                    known->for_recovery ? " for a recovery" : "");
    for (const weir_backend_t *table = known->tables; table < known->tables + known->count; table++) {
        if (!known->for_recovery) append_keys(table->name, table->keys);
        append_keys(table->name, table->stream_keys);
    }
    if (!known->for_recovery) weir__error_append(" check enqueue_timeout rank trace");
    return WEIR_ERROR_INVALID_ARGUMENT;
}

static weir_status_t check_keys(weir__driver_t *driver, const weir_backend_t *chosen,
                                const weir_backend_options_t *options, bool for_recovery, bool lenient) {
    known_t known = {.count = 1, .for_recovery = for_recovery};
    known.tables[0] = *chosen;
    know_builtins(driver, &known);
    weir_status_t status = WEIR_OK;
    for (size_t i = 0; i < options->count && status == WEIR_OK; i++) {
        status = check_key(&known, options->entries[i].key, lenient);
    }
    return status;
}

weir_status_t weir__check_stream_keys(weir__driver_t *driver, const weir_backend_options_t *options) {
    weir_backend_host_t host = driver->host;
    host.options = options;
    weir_status_t status = check_keys(driver, &driver->backend, options, true, false);
    return status == WEIR_OK ? weir__builtins_check_options(&host) : status;
}

/* ---- The list ---- */

static weir_status_t add_candidate(list_t *list, const char *name, const weir__builtin_t *builtin) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->candidates[i].name, name) == 0) return WEIR_OK;
    }
    if (list->count == MOST_CANDIDATES) return WEIR__INVALID("more than %d backends are listed", MOST_CANDIDATES);
    list->candidates[list->count++] = (candidate_t){name, builtin};
    if (builtin == NULL) list->plugins++;
    return WEIR_OK;
}

static weir_status_t add_entry(list_t *list, char *name) {
    if (strchr(name, '/') != NULL) return add_candidate(list, name, NULL);
    weir__text_lower(name);
    bool is_auto = strcmp(name, "auto") == 0;
    bool found = is_auto;
    list->has_auto = list->has_auto || is_auto;
    weir_status_t status = WEIR_OK;
    for (const weir__builtin_t *builtin = weir__builtins; builtin->name != NULL && status == WEIR_OK; builtin++) {
        if (is_auto ? !builtin->automatic : strcmp(name, builtin->name) != 0) continue;
        found = true;
        status = add_candidate(list, builtin->name, builtin);
    }
    if (found) return status;

    weir__error_set(0, "unknown backend \"%.200s\"; the valid ones are auto", name);
    for (const weir__builtin_t *builtin = weir__builtins; builtin->name != NULL; builtin++) {
        weir__error_append(", %s", builtin->name);
    }
    weir__error_append(", or a plug-in's path with a / in it");
    return WEIR_ERROR_INVALID_ARGUMENT;
}

static bool is_blank(const char *text) {
    return text == NULL || text[strspn(text, ", \t\r\n")] == '\0';
}

/* The caller frees `text`, also after a failure. */
static weir_status_t parse_list(const char *text, list_t *list) {
    *list = (list_t){.text = strdup(is_blank(text) ? "auto" : text)};
    if (list->text == NULL) return WEIR__NO_MEMORY("the backend list");
    weir_status_t status = WEIR_OK;
    char *rest = list->text;
    for (char *name; status == WEIR_OK && (name = weir__text_next_field(&rest, ',')) != NULL;) {
        if (name[0] != '\0') status = add_entry(list, name);
    }
    return status;
}

static weir_status_t read_list(const char *text, list_t *list) {
    weir_status_t status = parse_list(text, list);
    const char *replacement = secure_getenv("WEIR_BACKEND");
    if (status != WEIR_OK || !list->has_auto || is_blank(replacement)) return status;
    free(list->text);
    status = parse_list(replacement, list);
    if (status != WEIR_OK) weir__error_prefix("WEIR_BACKEND");
    return status;
}

/* ---- Opening ---- */

static weir_status_t open_table(weir__driver_t *driver, weir_backend_instance_t *out) {
    *out = (weir_backend_instance_t){.struct_size = sizeof *out};
    weir_status_t status = driver->backend.open(&driver->host, &driver->backend, out);
    if (status != WEIR_OK) return status;
    driver->self = out->self;
    if (out->device_count > 0) return WEIR_OK;
    driver->backend.close(out->self);
    return WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "it sees no device");
}

static weir_status_t open_first(weir__driver_t *driver, const list_t *list, weir_backend_instance_t *out) {
    char reasons[WEIR__MESSAGE_SIZE] = "";
    for (const candidate_t *candidate = list->candidates; candidate < list->candidates + list->count; candidate++) {
        weir_status_t status = load_table(driver, candidate, &driver->backend);
        if (status == WEIR_OK) {
            bool other_plugins = list->plugins > (candidate->builtin == NULL ? 1U : 0U);
            status = check_keys(driver, &driver->backend, driver->options, false, other_plugins);
            if (status != WEIR_OK) return status;
            status = open_table(driver, out);
        }
        if (status == WEIR_OK) return WEIR_OK;
        weir__error_prefix("%s", candidate->name);
        if (status != WEIR_ERROR_UNAVAILABLE) return status;
        weir__log(&driver->log, WEIR_LOG_DEBUG, "passing over %s", weir__error()->text);
        weir__text_append(reasons, sizeof reasons, "%s; ", weir__error()->text);
    }
    return WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "no backend opened: %sto run without hardware, list \"sim\"", reasons);
}

weir_status_t weir__select_backend(weir__driver_t *driver, const char *list, weir_backend_instance_t *out) {
    list_t parsed;
    weir_status_t status = read_list(list, &parsed);
    if (status == WEIR_OK) status = weir__builtins_check_options(&driver->host);
    if (status == WEIR_OK) status = weir__rank_check(driver->options);
    if (status == WEIR_OK) status = open_first(driver, &parsed, out);
    free(parsed.text);
    return status;
}
