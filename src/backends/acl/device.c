/* Contexts, and the device-wide abort and repair. */
#include "backends/acl/device.h"

#include <stdlib.h>

#include "backends/acl/failures.h"
#include "backends/acl/reports.h"
#include "backends/acl/slots.h"
#include "backends/tokens.h"
#include "base/error.h"

/* The driver takes 0 for no limit. This is what it gives one stream's abort. */
enum { ABORT_MILLISECONDS = 60000 };

/* What the driver knew of a fault, which an abort makes it forget. */
typedef struct weir__acl_damage {
    weir__acl_fault_detail_t detail;
    size_t range_count;
    weir__acl_bad_range_t ranges[WEIR__ACL_MOST_BAD_RANGES];
} damage_t;

/* The reference that this adds is never dropped: a reset could destroy the host program's streams. */
static weir_status_t activate(weir__acl_session_t *session, int device) {
    void *context = NULL;
    weir_status_t status = WEIR__ACL(session, aclrtSetDevice, device);
    if (status == WEIR_OK) status = WEIR__ACL(session, aclrtGetCurrentContext, &context);
    if (status == WEIR_OK) atomic_store(&session->devices[device].context, context);
    return status;
}

static weir_status_t set_context(weir__acl_session_t *session, void *context) {
    int code = session->api.aclrtSetCurrentContext(context);
    if (code != WEIR__ACL_BAD_ARGUMENT) return weir__acl_check(session, NULL, "aclrtSetCurrentContext", code);
    return session->host->fail(WEIR_ERROR_DEVICE_LOST, code,
                               "the host program has reset the device, and with it Weir's streams, events and memory");
}

bool weir__acl_device_is_bound(void *self, int device) {
    const weir__acl_session_t *session = self;
    void *wanted = atomic_load(&session->devices[device].context);
    void *context = NULL;
    return session->api.aclrtGetCurrentContext(&context) == 0 && context == wanted;
}

weir_status_t weir__acl_device_bind(void *self, int device, void **out_saved) {
    weir__acl_session_t *session = self;
    if (session->api.aclrtGetCurrentContext(out_saved) != 0) *out_saved = NULL;
    void *context = atomic_load(&session->devices[device].context);
    if (context != NULL && context == *out_saved) return WEIR_OK;
    weir_status_t status = context != NULL ? set_context(session, context) : activate(session, device);
    if (status != WEIR_OK) weir__acl_device_restore(self, *out_saved);
    return status;
}

/* ACL cannot unbind, so a thread that had no context keeps Weir's. */
void weir__acl_device_restore(void *self, void *saved) {
    const weir__acl_session_t *session = self;
    if (saved != NULL) (void)session->api.aclrtSetCurrentContext(saved);
}

weir_status_t weir__acl_device_current(void *self, int *out) {
    const weir__acl_session_t *session = self;
    if (session->api.aclrtGetDevice(out) != 0) *out = -1;
    return WEIR_OK;
}

static void read_damage(const weir__acl_session_t *session, int device, damage_t *damage) {
    const weir__acl_api_t *api = &session->api;
    bool has_detail = api->aclrtGetErrorVerbose != NULL && api->aclrtRepairError != NULL &&
                      api->aclrtGetErrorVerbose(device, &damage->detail) == 0;
    if (has_detail) return;
    damage->detail.needs_repair = false;
    bool has_ranges =
        api->aclrtGetMemUceInfo != NULL && api->aclrtMemUceRepair != NULL &&
        api->aclrtGetMemUceInfo(device, damage->ranges, WEIR__ACL_MOST_BAD_RANGES, &damage->range_count) == 0;
    damage->range_count = has_ranges ? weir__min(damage->range_count, WEIR__ACL_MOST_BAD_RANGES) : 0;
}

static bool needs_repair(const damage_t *damage) {
    return damage != NULL && (damage->detail.needs_repair || damage->range_count > 0);
}

/* An earlier report is the better one, since its abort has wiped the driver's. */
static void keep_damage(weir__acl_device_t *device, damage_t *damage) {
    damage_t *none = NULL;
    if (!needs_repair(damage) || !atomic_compare_exchange_strong(&device->damage, &none, damage)) free(damage);
}

/* Any failed task makes the status abnormal until an abort, so it tells something only straight after one. Work that
 * the host program has begun since may have failed already, which a stopped context would show. */
static weir_status_t check_alive(const weir__acl_session_t *session, int device) {
    int state = WEIR__ACL_DEVICE_NORMAL;
    if (session->api.aclrtQueryDeviceStatus == NULL || session->api.aclrtQueryDeviceStatus(device, &state) != 0 ||
        state == WEIR__ACL_DEVICE_NORMAL || weir__acl_context_error(session) != 0)
        return WEIR_OK;
    return session->host->fail(WEIR_ERROR_DEVICE_LOST, 0, "the driver says that the device is abnormal after an abort");
}

weir_status_t weir__acl_device_abort(void *self, int device) {
    weir__acl_session_t *session = self;
    weir__acl_device_t *state = &session->devices[device];
    damage_t *damage = calloc(1, sizeof *damage);
    if (damage == NULL) return WEIR__NO_MEMORY("the fault's details");
    read_damage(session, device, damage);
    keep_damage(state, damage);

    weir__acl_begin_device_abort(state);
    weir__tokens_void(state, NULL);
    weir_status_t status = WEIR__ACL(session, aclrtDeviceTaskAbort, device, ABORT_MILLISECONDS);
    weir__acl_end_device_abort(state, status == WEIR_OK);
    if (status != WEIR_OK) weir__acl_expect_strays(state);
    if (status != WEIR_OK) return status;
    atomic_store(&state->damaged, false);
    weir__acl_forget_failures(state);
    return check_alive(session, device);
}

static weir_status_t report_lost(const weir__acl_session_t *session, int device, const weir__acl_bad_range_t *ranges,
                                 size_t count) {
    weir_status_t status = WEIR_OK;
    for (size_t i = 0; i < count && status == WEIR_OK; i++)
        status = session->host->memory_lost(session->host, device, ranges[i].address, ranges[i].size);
    return status;
}

static weir_status_t repair_damage(weir__acl_session_t *session, int device, damage_t *damage) {
    const weir__acl_fault_detail_t *detail = &damage->detail;
    weir_status_t status = detail->needs_repair
                               ? WEIR__ACL(session, aclrtRepairError, device, detail)
                               : WEIR__ACL(session, aclrtMemUceRepair, device, damage->ranges, damage->range_count);
    if (status == WEIR_OK) status = report_lost(session, device, damage->ranges, damage->range_count);
    if (status == WEIR_OK && detail->needs_repair && detail->has_detail && detail->type == WEIR__ACL_MEMORY_DAMAGE)
        status =
            report_lost(session, device, detail->ranges, weir__min(detail->range_count, WEIR__COUNT(detail->ranges)));
    return status;
}

weir_status_t weir__acl_needs_device_abort(const weir__acl_session_t *session, int code) {
    if (session->api.aclrtDeviceTaskAbort != NULL) {
        return session->host->fail(WEIR_ERROR_DEVICE_FAULT, code, "only a device abort mends this fault");
    }
    return session->host->fail(WEIR_ERROR_DEVICE_LOST, code,
                               "only a device abort mends its fault, and %s with this CANN has none", session->chip);
}

/* A context that has stopped and a hardware fault both last until a device abort. */
static weir_status_t clear_fault(weir__acl_session_t *session, int device, uint64_t flags) {
    int code = weir__acl_context_error(session);
    if (code == 0 && !atomic_load(&session->devices[device].damaged)) return WEIR_OK;
    if (weir__acl_check(session, NULL, "aclrtStreamQuery", code) == WEIR_ERROR_DEVICE_LOST)
        return WEIR_ERROR_DEVICE_LOST;
    if (session->api.aclrtDeviceTaskAbort == NULL || (flags & WEIR_RECOVER_WHOLE_DEVICE) == 0) {
        return weir__acl_needs_device_abort(session, code);
    }
    weir_status_t status = weir__acl_device_abort(session, device);
    return status == WEIR_ERROR_UNSUPPORTED ? WEIR_ERROR_DEVICE_LOST : status;
}

weir_status_t weir__acl_device_repair(void *self, int device, uint64_t flags) {
    weir__acl_session_t *session = self;
    weir_status_t status = clear_fault(session, device, flags);
    damage_t *damage = atomic_exchange(&session->devices[device].damage, NULL);
    if (status == WEIR_OK && damage != NULL) status = repair_damage(session, device, damage);
    if (status == WEIR_OK) {
        free(damage);
    } else {
        keep_damage(&session->devices[device], damage);
    }
    return status;
}
