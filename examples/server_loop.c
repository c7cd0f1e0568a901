/* A libuv server loop that never blocks on the device. A timer stands in for arriving requests, and each reply goes
 * out from a loop callback. The loop ends by itself when the last reply has. */
#include <uv.h>
#include <weir/uv.h>

#include "check.h"

enum { REQUESTS = 8 };

typedef struct {
    weir_device_t device;
    weir_notifier_t notifier;
    int received;
    int answered;
} server_t;

typedef struct {
    server_t *server;
    int number;
    void *buffer;
    unsigned char reply;
} request_t;

static void on_done(weir_status_t status, void *arg) {
    request_t *request = arg;
    check(status);
    check(weir_memory_free(request->server->device, request->buffer));
    printf("request %d: %d\n", request->number, request->reply);
    if (request->reply == request->number * request->number) request->server->answered++;
    free(request);
}

static void on_request(uv_timer_t *timer) {
    server_t *server = timer->data;
    request_t *request = malloc(sizeof *request);
    if (request == NULL) return;
    *request = (request_t){.server = server, .number = ++server->received};

    weir_stream_t stream = acquire_named(server->device, "request");
    check(weir_memory_alloc(server->device, WEIR_MEMORY_DEVICE, 1, &request->buffer));
    check(weir_stream_fill(stream, request->buffer, (uint8_t)(request->number * request->number), 1));
    check(weir_stream_copy(stream, &request->reply, request->buffer, 1, WEIR_COPY_TO_HOST));
    check(weir_stream_notify(stream, server->notifier, on_done, request));
    check(weir_stream_release(stream)); /* it drains, and is then idle for a later request */

    if (server->received == REQUESTS) uv_close((uv_handle_t *)timer, NULL);
}

int main(void) {
    weir_runtime_t runtime;
    server_t server = {.device = open_first_device(NULL, &runtime)};
    uv_loop_t loop;
    uv_timer_t arrivals = {.data = &server};
    weir_uv_t attachment;
    if (uv_loop_init(&loop) != 0 || uv_timer_init(&loop, &arrivals) != 0) return EXIT_FAILURE;
    check(weir_notifier_create(runtime, &server.notifier));
    check(weir_uv_attach(server.notifier, &loop, &attachment));

    (void)uv_timer_start(&arrivals, on_request, 0, 1);
    (void)uv_run(&loop, UV_RUN_DEFAULT);
    printf("answered %d of %d\n", server.answered, REQUESTS);

    check(weir_uv_detach(attachment));
    (void)uv_run(&loop, UV_RUN_DEFAULT);
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return uv_loop_close(&loop) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
