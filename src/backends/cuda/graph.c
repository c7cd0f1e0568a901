#include "backends/cuda/graph.h"

weir_status_t weir__cuda_stream_capture(void *self, int device, const weir_backend_stream_t *stream, uint64_t *out_id) {
    (void)device;
    const weir__cuda_session_t *session = self;
    int state = WEIR__CUDA_NOT_CAPTURING;
    uint64_t id = 0;
    int code = session->api.cuStreamGetCaptureInfo(stream->native, &state, &id);
    if (code == WEIR__CUDA_CAPTURE_IMPLICIT) {
        return session->host->fail(
            WEIR_ERROR_CAPTURING, code,
            "a blocking stream is capturing a graph, and CUDA's default stream would break that");
    }
    /* The driver's ids may begin at 0. */
    *out_id = state == WEIR__CUDA_NOT_CAPTURING    ? 0
              : state == WEIR__CUDA_CAPTURE_ACTIVE ? id + 1
                                                   : WEIR_BACKEND_CAPTURE_UNKNOWN;
    return weir__cuda_check(session, "cuStreamGetCaptureInfo", code);
}

bool weir__cuda_capture_mode_exchange(void *self, int *mode) {
    const weir__cuda_api_t *api = &((const weir__cuda_session_t *)self)->api;
    return api->cuThreadExchangeStreamCaptureMode != NULL && api->cuThreadExchangeStreamCaptureMode(mode) == 0;
}

weir_status_t weir__cuda_capture_begin(void *self, int device, const weir_backend_stream_t *stream) {
    (void)device;
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuStreamBeginCapture_v2, stream->native, WEIR_BACKEND_CAPTURE_RELAXED);
}

/* Only the executable form is kept. Without the flag, a graph that allocates could be launched only once. */
weir_status_t weir__cuda_capture_end(void *self, int device, const weir_backend_stream_t *stream, void **out_graph) {
    (void)device;
    const weir__cuda_session_t *session = self;
    void *graph = NULL;
    void *executable = NULL;
    weir_status_t status = WEIR__CUDA(session, cuStreamEndCapture, stream->native, &graph);
    if (status != WEIR_OK) return status;
    status = WEIR__CUDA(session, cuGraphInstantiateWithFlags, &executable, graph, WEIR__CUDA_GRAPH_AUTO_FREE);
    (void)session->api.cuGraphDestroy(graph);
    if (status == WEIR_OK) *out_graph = executable;
    return status;
}

weir_status_t weir__cuda_graph_launch(void *self, int device, const weir_backend_stream_t *stream, void *graph) {
    (void)device;
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuGraphLaunch, graph, stream->native);
}

weir_status_t weir__cuda_graph_destroy(void *self, int device, void *graph) {
    (void)device;
    const weir__cuda_session_t *session = self;
    return weir__cuda_released(WEIR__CUDA(session, cuGraphExecDestroy, graph));
}
