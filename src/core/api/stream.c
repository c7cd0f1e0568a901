/* The calls on one stream. */
#include "core/api/stream.h"

#include <weir/observe.h>

#include "base/arguments.h"
#include "base/interrupt.h"
#include "core/api/lease.h"
#include "core/stream/stream.h"
#include "core/stream/work.h"
#include "core/wait/wait.h"

weir_status_t weir_stream_info(weir_stream_t stream, weir_stream_info_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_STREAM(lease, stream);
    weir_status_t status = weir__struct_check(out, WEIR__SIZE_THROUGH(weir_stream_info_t, flags));
    if (status == WEIR_OK) {
        weir_stream_info_t info;
        (void)weir__stream_describe(lease->stream, &info);
        weir__struct_write(out, &info, sizeof info);
    }
    return WEIR__FINISH_STREAM(lease, status);
}

uint64_t weir_set_enqueue_timeout(uint64_t timeout) {
    uint64_t before = weir__thread()->enqueue_timeout;
    weir__thread()->enqueue_timeout = timeout;
    return before;
}

void weir_set_interrupt(weir_interrupt_fn fn, void *arg) {
    (void)weir__interrupt_exchange((weir__interrupt_t){.fn = fn, .arg = arg});
}

bool weir_stream_is_live(weir_stream_t stream) {
    return weir__handle_lookup(&weir__leases, stream.id) != NULL;
}

weir_status_t weir_stream_native(weir_stream_t stream, void **out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(lease, weir__stream_native(lease->stream, out));
}

static weir_status_t check_access(const weir_access_t *access, size_t index) {
    weir_status_t status = weir__flags_check(access->flags, WEIR_ACCESS_READ | WEIR_ACCESS_WRITE);
    if (status == WEIR_OK && access->size > 0 && access->address == NULL) status = WEIR__INVALID("the address is NULL");
    if (status == WEIR_OK && access->size > UINTPTR_MAX - (uintptr_t)access->address) {
        status = WEIR__INVALID("a size of %zu overflows the address space", access->size);
    }
    if (status != WEIR_OK) weir__error_prefix("access %zu", index);
    return status;
}

weir_status_t weir__work_read(const weir_work_t *theirs, weir_work_t *out) {
    weir_status_t status = weir__struct_read(out, sizeof *out, theirs, WEIR__SIZE_THROUGH(weir_work_t, dropped));
    if (status != WEIR_OK || out->access_count == 0) return status;
    if (out->accesses == NULL) return WEIR__INVALID("`accesses` is NULL, but access_count is %zu", out->access_count);
    if (out->access_count > PTRDIFF_MAX / sizeof *out->accesses) {
        return WEIR__INVALID("an access_count of %zu overflows the address space", out->access_count);
    }
    for (size_t i = 0; i < out->access_count && status == WEIR_OK; i++) status = check_access(&out->accesses[i], i);
    return status;
}

WEIR__HOT weir_status_t weir_stream_launch(weir_stream_t stream, weir_host_fn fn, void *arg, const weir_work_t *work) {
    WEIR__REQUIRE(fn);
    WEIR__RETAIN_STREAM(lease, stream);
    weir_work_t checked;
    weir_status_t status = weir__work_read(work, &checked);
    if (status == WEIR_OK) status = weir__launch(lease->stream, fn, arg, &checked);
    return WEIR__FINISH_STREAM(lease, status);
}

int weir_host_error(int code, const char *message) {
    return weir__host_error(code, message);
}

WEIR__HOT weir_status_t weir_stream_submit(weir_stream_t stream, weir_submit_fn fn, void *arg,
                                           const weir_work_t *work) {
    WEIR__REQUIRE(fn);
    WEIR__RETAIN_STREAM(lease, stream);
    weir_work_t checked;
    weir_status_t status = weir__work_read(work, &checked);
    if (status == WEIR_OK) status = weir__submit(lease->stream, fn, arg, &checked);
    return WEIR__FINISH_STREAM(lease, status);
}

static weir_status_t query(weir__stream_t *stream) {
    weir__host_sync_t sync = weir__host_sync_begin(stream->device, stream);
    weir__sync_point_t end = weir__stream_target(stream, 0);
    weir_status_t status = weir__poll(end, WEIR__THOROUGH | WEIR__ANY_FAULT);
    if (status == WEIR_OK) status = weir__timeline_take_warning(end.timeline);
    weir__timeline_release(end.timeline);
    return weir__host_sync_end(sync, NULL, status);
}

weir_status_t weir_stream_query(weir_stream_t stream) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) status = weir__check_not_capturing(lease->stream, "it cannot be queried");
    return WEIR__FINISH_STREAM(lease, status == WEIR_OK ? query(lease->stream) : status);
}

/* Lets go of the lease before the wait, since it would keep a released stream out of the pool. */
static weir_status_t synchronize(weir__lease_t *lease, uint64_t deadline) {
    weir__device_handle_t *device = weir__device_retain(lease->stream->device->handle);
    weir__host_sync_t sync = weir__host_sync_begin(lease->stream->device, lease->stream);
    weir__sync_point_t end = weir__stream_target(lease->stream, deadline);
    if (device != NULL) weir__handle_release(lease);
    weir_status_t status = weir__wait(end, WEIR__UNTIL_DRAINED, deadline);
    status = weir__annotate_stream(end.timeline->stream,
                                   status == WEIR_OK ? weir__timeline_take_warning(end.timeline) : status);
    status = weir__host_sync_end(sync, "stream synchronize", status);
    weir__timeline_release(end.timeline);
    weir__handle_release(device != NULL ? (void *)device : lease);
    return status;
}

weir_status_t weir_stream_synchronize(weir_stream_t stream, uint64_t timeout) {
    WEIR__RETAIN_STREAM(lease, stream);
    uint64_t deadline = weir__deadline(timeout);
    uint64_t outer = weir__timed_begin(deadline);
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) status = weir__check_not_capturing(lease->stream, "it cannot be synchronized");
    bool refused = status != WEIR_OK;
    if (!refused) status = synchronize(lease, deadline);
    weir__timed_end(outer);
    return refused ? WEIR__FINISH_STREAM(lease, status) : WEIR__FINISH(status);
}
