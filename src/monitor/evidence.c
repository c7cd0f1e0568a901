#include "monitor/evidence.h"

#include <string.h>

#include "monitor/dump.h"
#include "monitor/files.h"
#include "monitor/findings.h"
#include "monitor/json_text.h"

/* As lines, so that the file can be read as it is. */
static json_t *split(const char *text, char *out_first, size_t size) {
    json_t *lines = json_array();
    out_first[0] = '\0';
    for (bool first = true; text != NULL && *text != '\0'; first = false) {
        char line[2048] = "";
        size_t length = strcspn(text, "\n");
        weir__text_append(first ? out_first : line, first ? size : sizeof line, "%.*s", (int)length, text);
        if (line[0] != '\0') (void)json_array_append_new(lines, weir__json_text(line));
        text += length + (text[length] != '\0');
    }
    return lines;
}

static weir_status_t choose_path(const weir__status_file_t *file, bool has_findings, char out[PATH_MAX]) {
    char directory[PATH_MAX];
    char name[NAME_MAX + 32] = "";
    weir__text_copy(directory, sizeof directory, file->path);
    *strrchr(directory, '/') = '\0';
    weir__text_append(name, sizeof name, "weir-evidence-%s%s", has_findings ? "" : "waiting-",
                      strrchr(file->path, '/') + sizeof "weir-status-");
    return weir__path_join(out, directory, name);
}

weir_status_t weir__evidence_write(weir_runtime_t runtime, const weir_monitor_options_t *options,
                                   const weir__status_file_t *file, const json_t *findings, weir__status_t *status) {
    char path[PATH_MAX];
    weir_status_t result = choose_path(file, json_array_size(findings) > 0, path);
    json_t *dump = result == WEIR_OK ? weir__dump_json(runtime, &result) : NULL;
    if (dump == NULL) return result;
    json_t *stacks =
        split(options->stacks != NULL ? options->stacks(options->arg) : NULL, status->where, sizeof status->where);
    json_t *evidence = json_pack("{so sf so sO so so}", "rank", weir__json_count(file->rank), "written",
                                 weir__unix_time(), "step", weir__json_count(status->step), "findings", findings,
                                 "where", weir__json_text(status->where), "stacks", stacks);
    (void)json_object_update(evidence, dump);
    result = weir__file_replace(path, evidence, NULL, NULL);
    if (result == WEIR_OK) weir__text_copy(status->evidence, sizeof status->evidence, path);
    json_decref(evidence);
    json_decref(dump);
    return result;
}
