/* The two kinds of operation that a queued copy is made of: the driver's copies, and a host function that fills or
 * empties a staging buffer. */
#include "core/memory/private.h"
#include "core/stream/work.h"
#include "core/wait/poll.h"

/* From this size on a staging buffer gets a marker, so that later work does not hide that it is free again. */
#define WORTH_A_MARKER ((size_t)256 << 10)

const char weir__not_replayable[] =
    "only a plain copy of aligned memory that is on the device or pinned can be replayed";

typedef struct {
    const weir__step_t *step;
    weir__driver_copies_t copies;
    weir_status_t status; /* an error that left some copies queued */
} copies_t;

static void begin(weir__operation_t *operation, const weir__step_t *step) {
    if (step->name != NULL) weir__operation_name(operation, step->name);
    if (step->staging != NULL) weir__staging_attach(step->staging, operation);
}

static weir_status_t queue(weir__stream_t *stream, const weir__step_t *step, weir__enqueue_fn fn, void *arg) {
    unsigned flags = WEIR__ORDERED | (step->staging == NULL ? WEIR__REPLAYABLE : 0);
    weir_status_t status =
        weir__enqueue_request(stream, &(weir__request_t){flags, fn, arg, step->accesses, step->access_count});
    if (status != WEIR_OK) return status;
    *step->any_queued = true;
    if (step->staging != NULL && weir__staging_capacity(step->staging->size_class) >= WORTH_A_MARKER)
        weir__mark_end(stream, false);
    return WEIR_OK;
}

/* Once anything is queued the operation must stand, since it holds the buffer. */
static weir_status_t enqueue_copies(weir__operation_t *operation, void *arg) {
    copies_t *request = arg;
    weir__timeline_t *timeline = operation->timeline;
    if (operation->capture != 0 && request->copies.flags != 0) return weir__refuse_for_capture(weir__not_replayable);
    begin(operation, request->step);
    request->copies.one_by_one = operation->capture != 0;
    bool any_queued = false;
    weir_status_t status =
        weir__driver_copy(timeline->stream->device, &timeline->native, &request->copies, &any_queued);
    if (status == WEIR_OK || !any_queued || operation->capture != 0) return status;
    operation->work_count = 0;
    weir__report_fault(timeline, status, 0);
    request->status = WEIR_ERROR_UNSUPPORTED;
    return WEIR_OK;
}

weir_status_t weir__queue_copies(weir__stream_t *stream, const weir__step_t *step, const weir_copy_range_t *ranges,
                                 size_t count, weir_copy_t direction, uint32_t flags) {
    copies_t request = {step, {ranges, count, direction, flags, false}, WEIR_OK};
    weir_status_t status = queue(stream, step, enqueue_copies, &request);
    return status == WEIR_OK ? request.status : status;
}

static int run_host_part(void *arg) {
    const weir__staging_t *staging = arg;
    const weir__conversion_t *conversion = &staging->conversion;
    for (size_t i = 0; i < staging->piece_count; i++)
        memcpy(staging->pieces[i].dst, staging->pieces[i].src, staging->pieces[i].size);
    return conversion->converter.run != NULL
               ? conversion->converter.run(&conversion->converter, conversion->to, conversion->from)
               : 0;
}

static weir_status_t enqueue_host_part(weir__operation_t *operation, void *arg) {
    const weir__step_t *step = arg;
    begin(operation, step);
    if (step->staging->conversion.converter.run != NULL)
        weir__text_copy(operation->name, sizeof operation->name, step->staging->conversion.converter.name);
    return weir__operation_launch(operation, run_host_part, step->staging, NULL);
}

weir_status_t weir__queue_host_part(weir__stream_t *stream, const weir__step_t *step) {
    if (step->staging->piece_count == 0 && step->staging->conversion.converter.run == NULL) return WEIR_OK;
    if (!weir__can(stream->device, WEIR_CAP_ASYNC_HOST_FN)) return WEIR_ERROR_UNSUPPORTED;
    return queue(stream, step, enqueue_host_part, (void *)step);
}

weir_status_t weir__after_enqueue(weir__stream_t *stream, weir_status_t status, bool any_queued) {
    if (!any_queued || status == WEIR_OK || weir__is_fault(status) || status == WEIR_ERROR_CAPTURING) return status;
    bool ran_out = status == WEIR_ERROR_TIMEOUT || weir__is_overdue(stream->device, WEIR__ALLOCATIONS);
    if (!ran_out && weir__stream_drain(stream) != WEIR_ERROR_TIMEOUT) return WEIR_ERROR_UNSUPPORTED;
    weir__timeline_t *timeline = weir__timeline_of(stream);
    weir__saved_error_t fault = weir__error_save(
        WEIR__FAIL(WEIR_ERROR_STREAM_FAULT, "only part of a copy was queued when enqueue_timeout ran out"));
    weir__timeline_fail_at(timeline, &fault, UINT64_MAX);
    status = weir__timeline_report(timeline);
    weir__timeline_release(timeline);
    return status;
}
