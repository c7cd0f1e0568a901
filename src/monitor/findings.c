#include "monitor/findings.h"

#include <stdlib.h>
#include <time.h>

#include "monitor/json_text.h"

enum { MOST_IN_A_FILE = 32 };

double weir__unix_time(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

weir__finding_t weir__finding_new(weir_finding_kind_t kind, uint64_t since) {
    return (weir__finding_t){{sizeof(weir_finding_t), kind, .device_index = -1}, .since = since};
}

void weir__finding_set_stream(weir__finding_t *finding, int device_index, const weir_stream_info_t *stream) {
    finding->about.device_index = device_index;
    finding->about.device = stream->device;
    finding->about.stream = stream->stream;
    weir__text_copy(finding->about.stream_name, sizeof finding->about.stream_name, stream->name);
    weir__text_copy(finding->about.work, sizeof finding->about.work, stream->work);
    weir__text_append(finding->message, sizeof finding->message, "device %d, stream \"%s\"", device_index,
                      stream->name);
}

void weir__findings_add(weir__findings_t *findings, const weir__finding_t *finding) {
    if (findings->count == findings->capacity) {
        weir__finding_t *grown = reallocarray(findings->items, 2 * findings->capacity + 1, sizeof *grown);
        findings->incomplete = findings->incomplete || grown == NULL;
        if (grown == NULL) return;
        findings->items = grown;
        findings->capacity = 2 * findings->capacity + 1;
    }
    findings->items[findings->count++] = *finding;
}

void weir__findings_clear(weir__findings_t *findings) {
    free(findings->items);
    *findings = (weir__findings_t){0};
}

const weir__finding_t *weir__findings_match(const weir__findings_t *findings, const weir__finding_t *finding) {
    for (size_t i = 0; i < findings->count; i++) {
        const weir_finding_t *other = &findings->items[i].about;
        if (other->kind == finding->about.kind && other->device.id == finding->about.device.id &&
            other->stream.id == finding->about.stream.id)
            return &findings->items[i];
    }
    return NULL;
}

/* ---- Faults ---- */

typedef struct {
    weir__findings_t *findings;
    weir__finding_t blank;
    int device_index;
} search_t;

static void add_to_episode(const weir_stream_info_t *stream, void *finding) {
    ((weir__finding_t *)finding)->episode += stream->generation + stream->submitted;
}

/* An abort is the program's own doing, and the pool replaces a stream that nobody holds. */
static void add_if_failed(const weir_stream_info_t *stream, void *arg) {
    const search_t *search = arg;
    if (stream->health == WEIR_OK || stream->health == WEIR_ERROR_ABORTED ||
        (stream->flags & WEIR_STREAM_FLAG_HELD) == 0)
        return;
    weir__finding_t finding = search->blank;
    add_to_episode(stream, &finding);
    weir__finding_set_stream(&finding, search->device_index, stream);
    weir__text_append(finding.message, sizeof finding.message,
                      " has failed with %s (vendor code %d), and has not been recovered",
                      weir_status_name(stream->health), (int)stream->vendor_code);
    weir__findings_add(search->findings, &finding);
}

static void add_failed_device(const search_t *search, weir_device_t device, bool lost) {
    weir__finding_t finding = lost ? weir__finding_new(WEIR_FINDING_DEVICE_LOST, search->blank.since) : search->blank;
    (void)weir_device_visit_streams(device, add_to_episode, &finding);
    finding.about.device = device;
    finding.about.device_index = search->device_index;
    weir__text_append(finding.message, sizeof finding.message, "device %d %s", search->device_index,
                      lost ? "is lost; restart the process" : "has failed, and has not been recovered");
    weir__findings_add(search->findings, &finding);
}

weir_status_t weir__findings_add_faults(weir__findings_t *findings, weir_runtime_t runtime, uint64_t now,
                                        uint64_t grace) {
    search_t search = {findings, weir__finding_new(WEIR_FINDING_FAULT, now), 0};
    search.blank.due = now + grace;
    int count = 0;
    weir_status_t status = weir_device_count(runtime, &count);
    for (; search.device_index < count && status == WEIR_OK; search.device_index++) {
        weir_device_t device = {0};
        weir_device_info_t info = {.struct_size = sizeof info};
        if ((status = weir_device_get(runtime, search.device_index, &device)) == WEIR_OK)
            status = weir_device_info(device, &info);
        if (info.health == WEIR_ERROR_DEVICE_LOST || info.health == WEIR_ERROR_DEVICE_FAULT) {
            add_failed_device(&search, device, info.health == WEIR_ERROR_DEVICE_LOST);
        } else if (status == WEIR_OK) {
            status = weir_device_visit_streams(device, add_if_failed, &search);
        }
    }
    return status;
}

/* ---- In words ---- */

void weir__finding_end(weir__finding_t *finding) {
    static const char *const endings[] = {" is no longer stalled", "the job is stepping again, or idle",
                                          " no longer has a fault", ""};
    char *text = finding->message;
    finding->is_over = true;
    text[0] = '\0';
    if (finding->about.device_index >= 0)
        weir__text_append(text, sizeof finding->message, "device %d", (int)finding->about.device_index);
    if (finding->about.stream.id != 0)
        weir__text_append(text, sizeof finding->message, ", stream \"%s\"", finding->about.stream_name);
    weir__text_append(text, sizeof finding->message, "%s", endings[finding->about.kind]);
}

json_t *weir__findings_json(const weir__findings_t *findings) {
    static const char *const kinds[] = {"stall", "no_step", "fault", "device_lost"};
    json_t *list = json_array();
    for (size_t i = 0; i < findings->count && json_array_size(list) < MOST_IN_A_FILE; i++) {
        const weir__finding_t *finding = &findings->items[i];
        const weir_finding_t *about = &finding->about;
        if (finding->found == 0) continue;
        (void)json_array_append_new(
            list, json_pack("{ss so so so so sf sf}", "kind", kinds[about->kind], "message",
                            weir__json_text(finding->message), "device", weir__json_count(about->device_index),
                            "stream", weir__json_text(about->stream_name), "work", weir__json_text(about->work),
                            "began", finding->began, "found", finding->found));
    }
    return list;
}
