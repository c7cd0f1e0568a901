/* Graph capture. ACL calls a graph a model's running instance. */
#include <stdlib.h>

#include "backends/acl/failures.h"
#include "backends/acl/slots.h"
#include "base/error.h"

/* A failed task in a graph is reported under the id of one of the graph's own streams. */
typedef struct {
    void *native;
    size_t id_count; /* 0 if the driver does not name them */
    int32_t *ids;
} graph_t;

/* The default stream cannot capture, and the driver takes NULL for a mistake. */
weir_status_t weir__acl_stream_capture(void *self, int device, const weir_backend_stream_t *stream, uint64_t *out_id) {
    (void)device;
    weir__acl_session_t *session = self;
    int state = WEIR__ACL_NOT_CAPTURING;
    void *graph = NULL;
    int code = stream->native != NULL ? session->api.aclmdlRICaptureGetInfo(stream->native, &state, &graph) : 0;
    *out_id = state == WEIR__ACL_NOT_CAPTURING ? 0 : graph != NULL ? (uintptr_t)graph : WEIR_BACKEND_CAPTURE_UNKNOWN;
    return code == WEIR__ACL_NOT_SUPPORTED ? WEIR_OK : weir__acl_check(session, NULL, "aclmdlRICaptureGetInfo", code);
}

bool weir__acl_capture_mode_exchange(void *self, int *mode) {
    return ((const weir__acl_session_t *)self)->api.aclmdlRICaptureThreadExchangeMode(mode) == 0;
}

weir_status_t weir__acl_capture_begin(void *self, int device, const weir_backend_stream_t *stream) {
    (void)device;
    weir__acl_session_t *session = self;
    return WEIR__ACL_ON(session, stream->state, aclmdlRICaptureBegin, stream->native, WEIR_BACKEND_CAPTURE_RELAXED);
}

static void read_ids(const weir__acl_session_t *session, graph_t *graph) {
    const weir__acl_api_t *api = &session->api;
    uint32_t count = 0;
    if (!session->hears_of_failures || api->aclmdlRIGetStreams == NULL ||
        api->aclmdlRIGetStreams(graph->native, NULL, &count) != 0 || count == 0)
        return;
    void **streams = (void **)calloc(count, sizeof *streams);
    graph->ids = calloc(count, sizeof *graph->ids);
    bool known = streams != NULL && graph->ids != NULL && api->aclmdlRIGetStreams(graph->native, streams, &count) == 0;
    for (uint32_t i = 0; known && i < count; i++) known = api->aclrtStreamGetId(streams[i], &graph->ids[i]) == 0;
    graph->id_count = known ? count : 0;
    free((void *)streams);
}

weir_status_t weir__acl_capture_end(void *self, int device, const weir_backend_stream_t *stream, void **out_graph) {
    (void)device;
    weir__acl_session_t *session = self;
    void *native = NULL;
    weir_status_t status = WEIR__ACL(session, aclmdlRICaptureEnd, stream->native, &native);
    if (status != WEIR_OK) return status;
    graph_t *graph = calloc(1, sizeof *graph);
    if (graph == NULL) {
        (void)session->api.aclmdlRIDestroy(native);
        return WEIR__NO_MEMORY("a graph");
    }
    graph->native = native;
    read_ids(session, graph);
    *out_graph = graph;
    return WEIR_OK;
}

weir_status_t weir__acl_graph_launch(void *self, int device, const weir_backend_stream_t *stream, void *graph) {
    (void)device;
    weir__acl_session_t *session = self;
    const graph_t *launched = graph;
    weir_status_t status = weir__acl_note_launch(stream->state, launched->ids, launched->id_count);
    if (status != WEIR_OK) return status;
    status = WEIR__ACL_ON(session, stream->state, aclmdlRIExecuteAsync, launched->native, stream->native);
    atomic_fetch_add(&((weir__acl_stream_t *)stream->state)->records, 1);
    return status;
}

weir_status_t weir__acl_graph_destroy(void *self, int device, void *graph) {
    (void)device;
    weir__acl_session_t *session = self;
    weir_status_t status = WEIR__ACL(session, aclmdlRIDestroy, ((graph_t *)graph)->native);
    if (status != WEIR_OK) return status;
    free(((graph_t *)graph)->ids);
    free(graph);
    return WEIR_OK;
}
