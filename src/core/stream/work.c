#include "core/stream/work.h"

#include "base/thread.h"
#include "core/stream/private.h"
#include "core/wait/waiter.h"

static int call_host_function(void *fn, void *arg) {
    return (*(weir_host_fn *)fn)(arg);
}

int weir__run_host_function(weir_host_fn fn, void *arg) {
    return weir__call_restricted(call_host_function, &fn, arg);
}

static const char from_host_function; /* the `source` of an error that one has set */

int weir__host_error(int code, const char *message) {
    weir__error_set(code != 0 ? code : -1, "%s", message != NULL ? message : "no message");
    weir__error()->source = &from_host_function;
    return weir__error()->vendor_code;
}

WEIR__COLD static void fail_host_function(const weir__operation_t *operation, int result, uint64_t value) {
    bool threw = result == WEIR__THREW && weir__has_thrown();
    weir__saved_error_t fault = {.status = WEIR_ERROR_STREAM_FAULT, .vendor_code = threw ? 0 : result};
    bool named = operation->name[0] != '\0';
    weir__text_append(fault.text, sizeof fault.text, "the host function %s%s%s", named ? "\"" : "", operation->name,
                      named ? "\" " : "");
    if (weir__error()->source == &from_host_function && weir__error()->vendor_code == result) {
        weir__text_append(fault.text, sizeof fault.text, "failed: %s", weir__error()->text);
        weir__error()->source = NULL;
    } else {
        weir__text_append(fault.text, sizeof fault.text, threw ? "threw an exception" : "returned %d", result);
    }
    weir__timeline_fail_at(operation->timeline, &fault, value);
}

/* Runs on the driver's thread. The operation may be reused as soon as its value is executed. */
WEIR__HOT static int run_operation(weir_backend_call_t *call) {
    weir__operation_t *operation = (weir__operation_t *)call;
    weir__timeline_t *timeline = operation->host.timeline;
    uint64_t value = operation->host.value;
    bool is_behind_fault = !weir__check_ahead_of_call(timeline, value);
    /* A waiter gets the driver's own words for it, and `dropped` then runs. */
    if (is_behind_fault) (void)weir__waiter_request((weir__sync_point_t){timeline, value, NULL}, WEIR__TO_LOOK, false);
    if (is_behind_fault || value > weir__last_healthy(timeline).value ||
        atomic_exchange(&operation->host.claimed, true)) {
        weir__propagation_pass(timeline->driver); /* before the device lets go of the streams that wait for this */
        return 0;
    }
    if (weir__has_failed(timeline)) weir__stream_interrupt(timeline->stream); /* a drain may be waiting for this */
    weir__timeline_note_call(timeline, value);
    int result = weir__run_host_function(operation->host.fn, operation->host.arg);
    if (weir__calls_show_progress(timeline)) weir__timeline_execute(timeline, result == 0 ? value : value - 1);
    if (result != 0) fail_host_function(operation, result, value);
    return result;
}

weir_status_t weir__operation_launch(weir__operation_t *operation, weir_host_fn fn, void *arg,
                                     void (*dropped)(void *)) {
    operation->kind = WEIR__HOST_FUNCTION;
    operation->host =
        (weir__host_function_t){{run_operation}, fn, arg, dropped, operation->timeline, operation->value, false};
    return WEIR__ENQUEUE(operation, stream_launch, &operation->host.call);
}

typedef struct {
    const weir_work_t *work;
    weir_host_fn host_fn;
    weir_submit_fn submit_fn;
    void *arg;
} request_t;

static weir_status_t enqueue_launch(weir__operation_t *operation, void *arg) {
    const request_t *request = arg;
    if (operation->capture != 0)
        return weir__refuse_for_capture("a host function would run in only one of its launches");
    weir__operation_name(operation, request->work->name);
    return weir__operation_launch(operation, request->host_fn, request->arg, request->work->dropped);
}

static weir_status_t launch_inline(weir__operation_t *operation, void *arg) {
    const request_t *request = arg;
    weir__operation_name(operation, request->work->name);
    int result = weir__run_host_function(request->host_fn, request->arg);
    if (result != 0) fail_host_function(operation, result, UINT64_MAX); /* it gets its value later, behind the fault */
    return WEIR_OK;
}

static weir_status_t enqueue(weir__stream_t *stream, unsigned flags, weir__enqueue_fn fn, const request_t *request) {
    const weir_work_t *work = request->work;
    return weir__enqueue_request(stream,
                                 &(weir__request_t){flags, fn, (void *)request, work->accesses, work->access_count});
}

static weir_status_t launch_by_best_route(weir__stream_t *stream, const void *request) {
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    if (weir__can(stream->device, WEIR_CAP_ASYNC_HOST_FN))
        status = enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE, enqueue_launch, request);
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, launch_inline, (void *)request) : status;
}

static weir_status_t route(weir__stream_t *stream, weir__route_fn fn, const request_t *request,
                           const char *usual_name) {
    if (!weir__is_observed(stream->device->driver)) return fn(stream, request);
    weir_work_t work = *request->work;
    if (work.name == NULL) work.name = usual_name;
    return weir__route_observed(stream, &work, 0, fn, request);
}

weir_status_t weir__launch(weir__stream_t *stream, weir_host_fn fn, void *arg, const weir_work_t *work) {
    return route(stream, launch_by_best_route, &(request_t){work, fn, .arg = arg}, "host function");
}

static weir_status_t run_submit(weir__operation_t *operation, void *arg) {
    const request_t *request = arg;
    weir__timeline_t *timeline = operation->timeline;
    weir__operation_name(operation, request->work->name);
    return weir__driver_submit(timeline->stream->device, &timeline->native, request->submit_fn, request->arg);
}

static weir_status_t submit(weir__stream_t *stream, const void *request) {
    return enqueue(stream, WEIR__SUBMIT_FUNCTION, run_submit, request);
}

weir_status_t weir__submit(weir__stream_t *stream, weir_submit_fn fn, void *arg, const weir_work_t *work) {
    return route(stream, submit, &(request_t){work, .submit_fn = fn, .arg = arg}, "submit");
}
