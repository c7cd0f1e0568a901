#include "backends/acl/reports.h"

#include "backends/acl/errors.h"
#include "backends/tokens.h"
#include "base/exit.h"
#include "base/thread.h"

/* The driver's wait cannot be interrupted, so this is how long a close or an exit may wait for the thread. */
enum { REPORT_MILLISECONDS = 20 };

static bool expects_reports(weir__acl_device_t *device) {
    if (device->subscribers == 0) device->has_strays = false;
    return device->subscribers > 0 && (device->launched || device->has_strays || weir__tokens_pending(device));
}

/* An exit may have gone on without waiting for a long host function. */
static void run_callback(void *token) {
    weir__token_redeem(token);
    weir__exit_guard_leave();
    weir__exit_guard_enter();
}

static int process_report(weir__acl_device_t *device) {
    const weir__acl_api_t *api = &device->session->api;
    weir__exit_guard_enter();
    (void)api->aclrtSetCurrentContext(atomic_load(&device->context)); /* the manual asks for one */
    int code = api->aclrtProcessReport(REPORT_MILLISECONDS);
    weir__exit_guard_leave();
    return code;
}

static void process_reports(void *arg) {
    weir__acl_device_t *device = arg;
    weir__acl_session_t *session = device->session;
    weir__exit_guard_thread();
    weir__lock(&session->lock);
    for (int code = WEIR__ACL_REPORT_TIMEOUT; !session->closing;) {
        if (code != 0 && !expects_reports(device)) {
            weir__condlock_wait(&session->lock, WEIR_FOREVER);
            continue;
        }
        device->launched = false;
        weir__unlock(&session->lock);
        code = process_report(device);
        weir__lock(&session->lock);
        bool refused = code != 0 && code != WEIR__ACL_REPORT_TIMEOUT;
        if (refused && !session->closing) weir__condlock_wait(&session->lock, WEIR_MS(1));
    }
    weir__unlock(&session->lock);
}

static void expect_reports(weir__acl_device_t *device, bool strays) {
    weir__lock(&device->session->lock);
    weir__broadcast(&device->session->lock);
    device->launched = true;
    device->has_strays = device->has_strays || strays;
    weir__unlock(&device->session->lock);
}

void weir__acl_expect_strays(weir__acl_device_t *device) {
    expect_reports(device, true);
}

/* The host program's exit handlers may wait for a stream that a host function holds up. */
static bool has_calls(void) {
    return weir__tokens_pending(NULL);
}

static weir_status_t provide_thread(weir__acl_device_t *device) {
    weir_status_t status = WEIR_OK;
    weir__exit_guard_await(has_calls);
    weir__lock(&device->session->lock);
    if (!device->has_report_thread) {
        status = weir__thread_start(&device->report_thread, "weir-acl-report", &device->session->affinity,
                                    process_reports, device);
        device->has_report_thread = status == WEIR_OK;
    }
    weir__unlock(&device->session->lock);
    return status;
}

static void count_subscriber(weir__acl_device_t *device, bool subscribed) {
    weir__lock(&device->session->lock);
    device->subscribers = subscribed ? device->subscribers + 1 : device->subscribers - 1;
    weir__unlock(&device->session->lock);
}

weir_status_t weir__acl_launch_callback(weir__acl_stream_t *blamed, void *native, bool *subscribed, void *token) {
    weir__acl_device_t *device = blamed->device;
    weir_status_t status = *subscribed ? WEIR_OK : provide_thread(device);
    if (status == WEIR_OK && !*subscribed) {
        status = WEIR__ACL_ON(device->session, blamed, aclrtSubscribeReport, (uint64_t)device->report_thread, native);
        if (status == WEIR_OK) count_subscriber(device, *subscribed = true);
    }
    if (status != WEIR_OK) return status;
    expect_reports(device, false);
    status = WEIR__ACL_ON(device->session, blamed, aclrtLaunchCallback, run_callback, token, WEIR__ACL_CALLBACK_BLOCK,
                          native);
    if (status != WEIR_OK) expect_reports(device, true);
    return status;
}

/* The driver's call waits for queued callbacks, which after a fault may never come. A destroy ends the subscription
 * too, so a failure here does no harm. */
void weir__acl_unsubscribe(weir__acl_device_t *device, void *native, bool *subscribed, bool gently) {
    if (!*subscribed) return;
    if (gently) (void)device->session->api.aclrtUnSubscribeReport((uint64_t)device->report_thread, native);
    count_subscriber(device, *subscribed = false);
}

void weir__acl_report_threads_stop(weir__acl_session_t *session) {
    weir__exit_resume();
    weir__lock(&session->lock);
    session->closing = true;
    weir__broadcast(&session->lock);
    weir__unlock(&session->lock);
    for (weir__acl_device_t *device = session->devices; device < session->devices + session->device_count; device++) {
        if (device->has_report_thread) (void)uv_thread_join(&device->report_thread);
    }
}
