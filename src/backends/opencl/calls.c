#include "backends/opencl/calls.h"

#include <stdlib.h>

#include "backends/opencl/context.h"
#include "backends/opencl/ledger.h"
#include "base/error.h"

enum { WAIT_ATTEMPTS = 8 };

typedef struct pending {
    struct pending *next;
    weir__cl_context_t *context;
    weir_backend_call_t *call;
    void *reached; /* the marker in front of it */
    void *ended;   /* the user event */
    int failure;   /* of an earlier command, which that marker came too late to share; or 0 */
} pending_t;

/* One queue's host functions, in order. It exists while there are any, and has one worker. */
typedef struct weir__cl_line {
    struct weir__cl_line *next;
    weir__cl_session_t *session;
    const void *queue;
    weir__job_t job;
    pending_t *head; /* stays while it runs */
    pending_t *tail;
} line_t;

static line_t **find_line(weir__cl_session_t *session, const void *queue) {
    line_t **link = &session->lines;
    while (*link != NULL && (*link)->queue != queue) link = &(*link)->next;
    return link;
}

/* The user event is completed whatever happened: drivers mishandle one that fails. */
static void let_queue_go(const weir__cl_api_t *api, const pending_t *pending) {
    if (pending->reached != NULL) (void)api->clReleaseEvent(pending->reached);
    if (pending->ended != NULL) {
        (void)api->clSetUserEventStatus(pending->ended, WEIR__CL_COMPLETE);
        (void)api->clReleaseEvent(pending->ended);
    }
    weir__cl_user_event_end(api, pending->context);
}

static bool await_turn(const weir__cl_api_t *api, const pending_t *pending) {
    int status = 0;
    for (int attempt = 0; attempt < WAIT_ATTEMPTS; attempt++) {
        if (weir__cl_await_status(api, pending->reached, &status) == 0) return status == WEIR__CL_COMPLETE;
    }
    return false;
}

static void serve_line(void *arg) {
    line_t *line = arg;
    weir__cl_session_t *session = line->session;
    weir__lock(&session->lock);
    for (pending_t *pending; (pending = line->head) != NULL; free(pending)) {
        weir__unlock(&session->lock);
        if (await_turn(&session->api, pending) && pending->failure == 0) (void)pending->call->run(pending->call);
        let_queue_go(&session->api, pending);
        weir__lock(&session->lock);
        line->head = pending->next;
    }
    *find_line(session, line->queue) = line->next;
    weir__broadcast(&session->lock);
    weir__unlock(&session->lock);
    free(line);
}

static weir_status_t start_line(weir__cl_session_t *session, const void *queue, pending_t *first, line_t **out) {
    line_t *line = malloc(sizeof *line);
    if (line == NULL) return WEIR__NO_MEMORY("a host function");
    *line = (line_t){NULL, session, queue, {.run = serve_line, .arg = line}, first, first};
    weir_status_t status = weir__workers_post(&session->workers, &line->job);
    if (status == WEIR_OK)
        *out = line;
    else
        free(line);
    return status;
}

static weir_status_t join_line(weir__cl_session_t *session, const void *queue, pending_t *pending) {
    weir_status_t status = WEIR_OK;
    weir__lock(&session->lock);
    line_t **link = find_line(session, queue);
    if (*link == NULL) {
        status = start_line(session, queue, pending, link);
    } else {
        (*link)->tail->next = pending;
        (*link)->tail = pending;
    }
    weir__unlock(&session->lock);
    return status;
}

static weir_status_t hold_queue(weir__cl_session_t *session, const weir_backend_stream_t *stream, pending_t *pending) {
    void *barrier = NULL;
    int code = 0;
    weir_status_t status = weir__cl_ledger_reserve(stream->state);
    if (status != WEIR_OK) return status;
    pending->ended = session->api.clCreateUserEvent(pending->context->native, &code);
    status = weir__cl_check(session, "clCreateUserEvent", code);
    if (status == WEIR_OK)
        status = WEIR__CL(session, clEnqueueMarkerWithWaitList, stream->native, 0, NULL, &pending->reached);
    if (status != WEIR_OK) return status;
    (void)session->api.clRetainEvent(pending->reached);
    uint64_t number = weir__cl_ledger_add(stream->state, pending->reached);
    (void)weir__cl_ledger_settle(stream->state, number, &pending->failure);

    status = weir__cl_ledger_reserve(stream->state);
    if (status == WEIR_OK)
        status = WEIR__CL(session, clEnqueueBarrierWithWaitList, stream->native, 1, &pending->ended, &barrier);
    if (status != WEIR_OK) return status;
    (void)weir__cl_ledger_add(stream->state, barrier);
    return WEIR__CL(session, clFlush, stream->native);
}

weir_status_t weir__cl_stream_launch(void *self, int device, const weir_backend_stream_t *stream,
                                     weir_backend_call_t *call) {
    weir__cl_session_t *session = self;
    pending_t *pending = malloc(sizeof *pending);
    if (pending == NULL) return WEIR__NO_MEMORY("a host function");
    *pending = (pending_t){.context = weir__cl_context(session, device), .call = call};
    weir__cl_user_event_begin(pending->context);
    weir_status_t status = hold_queue(session, stream, pending);
    if (status == WEIR_OK) status = join_line(session, stream->native, pending);
    if (status == WEIR_OK) return WEIR_OK;
    let_queue_go(&session->api, pending);
    free(pending);
    return status;
}

void weir__cl_await_calls(weir__cl_session_t *session, const void *queue) {
    weir__lock(&session->lock);
    while (*find_line(session, queue) != NULL) weir__condlock_wait(&session->lock, WEIR_FOREVER);
    weir__unlock(&session->lock);
}
