/* weir/uv.h */
#include <weir/uv.h>

#include "rig.h"

typedef struct {
    uv_loop_t loop;
    weir_notifier_t notifier;
    weir_uv_t attachment;
    notice_t notice;
} server_t;

static void attach(server_t *server) {
    *server = (server_t){.notifier = new_notifier()};
    assert_int_equal(uv_loop_init(&server->loop), 0);
    ok(weir_uv_attach(server->notifier, &server->loop, &server->attachment));
}

static void detach(server_t *server) {
    ok(weir_uv_detach(server->attachment));
    expect(WEIR_ERROR_STALE_HANDLE, weir_uv_detach(server->attachment));
    assert_int_equal(uv_run(&server->loop, UV_RUN_DEFAULT), 0);
    assert_int_equal(uv_loop_close(&server->loop), 0);
}

static weir_status_t notify(void *arg) {
    server_t *server = arg;
    weir_stream_t stream;
    weir_status_t status = weir_default_stream(rig.device, &stream);
    return status == WEIR_OK ? weir_stream_notify(stream, server->notifier, take_notice, &server->notice) : status;
}

CASE(the_loop_lives_only_while_notifications_are_pending) {
    server_t server;
    attach(&server);
    for (int round = 1; round <= 3; round++) {
        assert_false(uv_loop_alive(&server.loop));
        gate_t *closed = gate(default_stream());
        ok(notify(&server));
        assert_int_not_equal(uv_run(&server.loop, UV_RUN_NOWAIT), 0);
        open_gate(closed);
        assert_int_equal(uv_run(&server.loop, UV_RUN_DEFAULT), 0);
        assert_int_equal(server.notice.runs, round);
    }
    detach(&server);
}

static void close_at_once(uv_idle_t *idle) {
    uv_close((uv_handle_t *)idle, NULL);
}

CASE(a_notification_from_another_thread_holds_a_running_loop) {
    server_t server;
    uv_idle_t other_work;
    attach(&server);
    gate_t *closed = gate(default_stream());
    ok(finish(start(notify, &server)));
    assert_int_equal(uv_idle_init(&server.loop, &other_work), 0);
    assert_int_equal(uv_idle_start(&other_work, close_at_once), 0);
    assert_int_not_equal(uv_run(&server.loop, UV_RUN_NOWAIT), 0);
    assert_false(is_readable(server.notifier, 0));
    open_gate(closed);
    assert_int_equal(uv_run(&server.loop, UV_RUN_DEFAULT), 0);
    assert_int_equal(server.notice.runs, 1);
    detach(&server);
}

static weir_status_t close_now(void *arg) {
    (void)arg;
    return weir_runtime_close(rig.runtime, 0);
}

CASE(a_close_on_another_thread_lets_the_loop_end) {
    server_t server;
    attach(&server);
    (void)gate(default_stream());
    ok(notify(&server));
    task_t *closer = start(close_now, NULL);
    assert_int_equal(uv_run(&server.loop, UV_RUN_DEFAULT), 0);
    expect(WEIR_ERROR_TIMEOUT, finish(closer));
    assert_int_equal(server.notice.runs, 1);
    expect(WEIR_ERROR_ABORTED, server.notice.status);
    detach(&server);
}

static weir_status_t detach_elsewhere(void *server) {
    return weir_uv_detach(((server_t *)server)->attachment);
}

CASE(pending_notifications_stay_with_the_notifier) {
    server_t server;
    weir_uv_t second;
    attach(&server);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_uv_attach(server.notifier, &server.loop, &second));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_uv_attach(server.notifier, NULL, &second));
    expect(WEIR_ERROR_INVALID_ARGUMENT, finish(start(detach_elsewhere, &server)));
    ok(notify(&server));
    ok(weir_uv_detach(server.attachment));
    assert_int_equal(uv_run(&server.loop, UV_RUN_DEFAULT), 0);
    assert_int_equal(server.notice.runs, 0);
    ok(weir_uv_attach(server.notifier, &server.loop, &server.attachment));
    assert_int_equal(uv_run(&server.loop, UV_RUN_DEFAULT), 0);
    assert_int_equal(server.notice.runs, 1);
    detach(&server);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_loop_lives_only_while_notifications_are_pending),
        TEST(a_notification_from_another_thread_holds_a_running_loop),
        TEST(a_close_on_another_thread_lets_the_loop_end),
        TEST(pending_notifications_stay_with_the_notifier),
    };
    return cmocka_run_group_tests_name("loop", tests, NULL, NULL);
}
