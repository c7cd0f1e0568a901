#include "monitor/dump.h"

#include <unistd.h>
#include <uv.h>
#include <weir/monitor.h>
#include <weir/observe.h>

#include "base/error.h"
#include "monitor/files.h"
#include "monitor/json_text.h"

enum { DUMP_FORMAT = 1, MOST_WITH_MARKS = 64 };

/* As text, since many readers of JSON would round the number. */
static json_t *handle_of(weir_stream_t stream) {
    char text[32] = "";
    if (stream.id != 0) weir__text_append(text, sizeof text, "0x%llx", (unsigned long long)stream.id);
    return weir__json_text(text);
}

typedef struct {
    json_t *streams;
    bool failed;
} listing_t;

static json_t *describe_mark(const weir_operation_info_t *mark) {
    if (mark->number == 0) return json_null();
    return json_pack("{so so sI}", "name", weir__json_text(mark->name), "step", weir__json_count(mark->step), "number",
                     (json_int_t)mark->number);
}

static json_t *describe_marks(const weir_history_t *history) {
    return json_pack("{so so so}", "passed", describe_mark(&history->passed_mark), "next",
                     describe_mark(&history->next_mark), "last", describe_mark(&history->last_mark));
}

static json_t *describe_history(const weir_history_t *history) {
    static const char *const kinds[] = {"work", "record", "wait", "mark"};
    json_t *list = json_array();
    for (const weir_operation_info_t *it = history->operations; it < history->operations + history->count; it++) {
        json_t *entry = json_pack("{ss so so sf ss}", "kind",
                                  (size_t)it->kind < sizeof kinds / sizeof *kinds ? kinds[it->kind] : "other", "name",
                                  weir__json_text(it->name), "step", weir__json_count(it->step), "time",
                                  (double)it->time / 1e9, "outcome", weir_status_name(it->outcome));
        if (it->number != 0) (void)json_object_set_new(entry, "number", json_integer((json_int_t)it->number));
        if (it->source.id != 0) (void)json_object_set_new(entry, "source", handle_of(it->source));
        (void)json_array_append_new(list, entry);
    }
    return list;
}

static void add_stream(const weir_stream_info_t *info, const weir_history_t *history, void *arg) {
    static const char *const kinds[] = {"default", "secondary", "pooled", "shared", "imported"};
    listing_t *listing = arg;
    json_t *stream = json_pack(
        "{so so ss ss sb so sI sI sI so sb so sb ss si so so}", "stream", handle_of(info->stream), "name",
        weir__json_text(info->name), "kind",
        (size_t)info->kind < sizeof kinds / sizeof *kinds ? kinds[info->kind] : "other", "priority",
        info->priority == WEIR_PRIORITY_HIGH ? "high" : "normal", "held", (info->flags & WEIR_STREAM_FLAG_HELD) != 0,
        "holder_thread", info->holder != 0 ? json_integer(info->holder) : json_null(), "generation",
        (json_int_t)info->generation, "submitted", (json_int_t)info->submitted, "completed",
        (json_int_t)info->completed, "work", weir__json_text(info->work), "in_call",
        (info->flags & WEIR_STREAM_FLAG_IN_CALL) != 0, "waiting_on", handle_of(info->waiting_on), "own_work_first",
        (info->flags & WEIR_STREAM_FLAG_OWN_WORK_FIRST) != 0, "health", weir_status_name(info->health), "vendor_code",
        (int)info->vendor_code, "marks", describe_marks(history), "history", describe_history(history));
    if (json_array_append_new(listing->streams, stream) != 0) listing->failed = true;
}

static weir_status_t add_device(json_t *devices, weir_runtime_t runtime, int index) {
    weir_device_t device;
    weir_device_info_t info = {.struct_size = sizeof info};
    listing_t listing = {json_array(), false};
    weir_status_t status = weir_device_get(runtime, index, &device);
    if (status == WEIR_OK) status = weir_device_info(device, &info);
    if (status == WEIR_OK) status = weir_device_visit_history(device, SIZE_MAX, add_stream, &listing);
    json_t *described = json_pack("{si so ss so}", "index", index, "name", weir__json_text(info.name), "health",
                                  weir_status_name(info.health), "streams", listing.streams);
    bool complete = json_array_append_new(devices, described) == 0 && !listing.failed;
    return status != WEIR_OK || complete ? weir__passed_on(status) : WEIR__NO_MEMORY("the dump");
}

json_t *weir__dump_json(weir_runtime_t runtime, weir_status_t *out_status) {
    int count = 0;
    json_t *devices = json_array();
    weir_status_t status = weir__passed_on(weir_device_count(runtime, &count));
    for (int index = 0; index < count && status == WEIR_OK; index++) status = add_device(devices, runtime, index);
    json_t *dump = json_pack("{si si so}", "format", DUMP_FORMAT, "pid", (int)getpid(), "devices", devices);
    *out_status = status == WEIR_OK && dump == NULL ? WEIR__NO_MEMORY("the dump") : status;
    if (status != WEIR_OK) json_decref(dump);
    return status == WEIR_OK ? dump : NULL;
}

static void add_marks(const weir_stream_info_t *info, const weir_history_t *history, void *list) {
    if (history->last_mark.number == 0 || json_array_size(list) == MOST_WITH_MARKS) return;
    json_t *marks = describe_marks(history);
    (void)json_object_set_new(marks, "stream", weir__json_text(info->name));
    (void)json_object_set_new(marks, "exact", json_boolean((info->flags & WEIR_STREAM_FLAG_UNMARKED) == 0));
    (void)json_array_append_new(list, marks);
}

json_t *weir__marks_json(weir_runtime_t runtime) {
    int count = 0;
    weir_device_t device;
    json_t *list = weir_device_count(runtime, &count) == WEIR_OK ? json_array() : NULL;
    for (int index = 0; index < count && weir_device_get(runtime, index, &device) == WEIR_OK; index++)
        (void)weir_device_visit_history(device, 0, add_marks, list);
    return list;
}

weir_status_t weir_dump(weir_runtime_t runtime, int fd) {
    weir_status_t status = WEIR_OK;
    if (fd < 0) return WEIR__FINISH(WEIR__INVALID("`fd` is %d", fd));
    json_t *dump = weir__dump_json(runtime, &status);
    int error = status == WEIR_OK ? weir__json_write(fd, dump) : 0;
    json_decref(dump);
    char reason[128];
    if (error != 0)
        status = WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "cannot write to descriptor %d: %s", fd,
                            uv_strerror_r(-error, reason, sizeof reason));
    return WEIR__FINISH(status);
}
