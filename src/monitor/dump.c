#include <unistd.h>
#include <uv.h>
#include <weir/monitor.h>

#include "base/error.h"
#include "monitor/files.h"
#include "monitor/json_text.h"

enum { DUMP_FORMAT = 1 };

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

static void add_stream(const weir_stream_info_t *info, void *arg) {
    static const char *const kinds[] = {"default", "secondary", "pooled", "shared", "imported"};
    listing_t *listing = arg;
    json_t *stream = json_pack("{so so ss ss sb so sI sI sI so sb so sb ss si}", "stream", handle_of(info->stream),
                               "name", weir__json_text(info->name), "kind",
                               (size_t)info->kind < sizeof kinds / sizeof *kinds ? kinds[info->kind] : "other",
                               "priority", info->priority == WEIR_PRIORITY_HIGH ? "high" : "normal", "held",
                               (info->flags & WEIR_STREAM_FLAG_HELD) != 0, "holder_thread",
                               info->holder != 0 ? json_integer(info->holder) : json_null(), "generation",
                               (json_int_t)info->generation, "submitted", (json_int_t)info->submitted, "completed",
                               (json_int_t)info->completed, "work", weir__json_text(info->work), "in_call",
                               (info->flags & WEIR_STREAM_FLAG_IN_CALL) != 0, "waiting_on", handle_of(info->waiting_on),
                               "own_work_first", (info->flags & WEIR_STREAM_FLAG_OWN_WORK_FIRST) != 0, "health",
                               weir_status_name(info->health), "vendor_code", (int)info->vendor_code);
    if (json_array_append_new(listing->streams, stream) != 0) listing->failed = true;
}

static weir_status_t add_device(json_t *devices, weir_runtime_t runtime, int index) {
    weir_device_t device;
    weir_device_info_t info = {.struct_size = sizeof info};
    listing_t listing = {json_array(), false};
    weir_status_t status = weir_device_get(runtime, index, &device);
    if (status == WEIR_OK) status = weir_device_info(device, &info);
    if (status == WEIR_OK) status = weir_device_visit_streams(device, add_stream, &listing);
    json_t *described = json_pack("{si so ss so}", "index", index, "name", weir__json_text(info.name), "health",
                                  weir_status_name(info.health), "streams", listing.streams);
    bool complete = json_array_append_new(devices, described) == 0 && !listing.failed;
    return status != WEIR_OK || complete ? weir__passed_on(status) : WEIR__NO_MEMORY("the dump");
}

weir_status_t weir_dump(weir_runtime_t runtime, int fd) {
    int count = 0;
    if (fd < 0) return WEIR__FINISH(WEIR__INVALID("`fd` is %d", fd));
    json_t *devices = json_array();
    weir_status_t status = weir__passed_on(weir_device_count(runtime, &count));
    for (int index = 0; index < count && status == WEIR_OK; index++) status = add_device(devices, runtime, index);
    json_t *dump = json_pack("{si si so}", "format", DUMP_FORMAT, "pid", (int)getpid(), "devices", devices);
    int error = status == WEIR_OK ? weir__json_write(fd, dump) : 0;
    json_decref(dump);
    char reason[128];
    if (error != 0)
        status = WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "cannot write to descriptor %d: %s", fd,
                            uv_strerror_r(-error, reason, sizeof reason));
    return WEIR__FINISH(status);
}
