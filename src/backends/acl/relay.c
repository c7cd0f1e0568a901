#include "backends/acl/relay.h"

#include <stdlib.h>

#include "backends/acl/event.h"
#include "backends/acl/native.h"
#include "backends/acl/reports.h"
#include "base/error.h"

/* A wait is for the record that its event had then, so these serve all calls. */
enum { AHEAD /* on the import */, ARRIVED /* behind the relay's wait for that */, DONE, EVENTS };

typedef struct weir__acl_relay {
    weir__link_t link; /* among the device's, unless it is stuck; guarded by the session's lock, as is `imports` */
    size_t imports;
    void *serves;

    uv_mutex_t lock; /* guards the rest; it is held across a launch's driver calls, and taken before the session's */
    void *native;
    void *events[EVENTS];
    bool subscribed;
    bool used;
    bool stuck;
} relay_t;

static weir_status_t join(weir__acl_stream_t *import) {
    weir__acl_device_t *device = import->device;
    relay_t *relay = NULL;
    weir__lock(&device->session->lock);
    WEIR__EACH_LINK (link, &device->relays) {
        if (((relay_t *)link)->serves == import->native) relay = (relay_t *)link;
    }
    if (relay == NULL && (relay = calloc(1, sizeof *relay)) != NULL) {
        relay->serves = import->native;
        if (uv_mutex_init(&relay->lock) == 0) {
            weir__list_append(&device->relays, &relay->link);
        } else {
            free(relay);
            relay = NULL;
        }
    }
    if (relay != NULL) relay->imports++;
    weir__unlock(&device->session->lock);
    import->relay = relay;
    return relay != NULL ? WEIR_OK : WEIR__NO_MEMORY("a host function");
}

static weir_status_t equip(weir__acl_session_t *session, relay_t *relay) {
    weir_status_t status = WEIR_OK;
    for (void *made = NULL; relay->native == NULL; relay->native = made) {
        status = weir__acl_native_create(session, &made);
        if (status != WEIR_OK) return status == WEIR_ERROR_EXHAUSTED ? WEIR_ERROR_UNSUPPORTED : status;
    }
    for (void **event = relay->events; event < relay->events + EVENTS && status == WEIR_OK; event++) {
        if (*event == NULL) status = WEIR__ACL(session, aclrtCreateEventExWithFlag, event, WEIR__ACL_EVENT_SYNC);
    }
    return status;
}

static bool has_fired(const weir__acl_session_t *session, void *event) {
    int state = WEIR__ACL_EVENT_COMPLETE;
    return session->api.aclrtQueryEventStatus(event, &state) == 0 && state == WEIR__ACL_EVENT_COMPLETE;
}

/* A record that an abort has dropped reads as complete, but a wait for it never ends. An import that waited for the
 * relay then would hang. */
static bool is_stuck(weir__acl_session_t *session, relay_t *relay) {
    for (uint64_t start = uv_hrtime(); !relay->stuck;) {
        if (!relay->used || !has_fired(session, relay->events[AHEAD]) || has_fired(session, relay->events[ARRIVED]))
            return false;
        relay->stuck = !weir__pause(start, start + WEIR__ACL_GRACE);
    }
    weir__lock(&session->lock);
    weir__list_remove(&relay->link);
    weir__unlock(&session->lock);
    return true;
}

static weir_status_t launch(weir__acl_stream_t *import, relay_t *relay, void *token) {
    weir__acl_session_t *session = import->device->session;
    void *const *events = relay->events;
    weir_status_t status = equip(session, relay);
    if (status == WEIR_OK) status = WEIR__ACL_ON(session, import, aclrtRecordEvent, events[AHEAD], import->native);
    if (status == WEIR_OK) status = weir__acl_wait_natively(import, relay->native, events[AHEAD]);
    if (status == WEIR_OK) status = WEIR__ACL_ON(session, import, aclrtRecordEvent, events[ARRIVED], relay->native);
    relay->used = relay->used || status == WEIR_OK;
    if (status == WEIR_OK) status = weir__acl_launch_callback(import, relay->native, &relay->subscribed, token);
    if (status == WEIR_OK) status = WEIR__ACL_ON(session, import, aclrtRecordEvent, events[DONE], relay->native);
    return status == WEIR_OK ? weir__acl_wait_natively(import, import->native, events[DONE]) : status;
}

weir_status_t weir__acl_relay_launch(weir__acl_stream_t *import, void *token) {
    for (bool is_new = import->relay == NULL;;) {
        weir_status_t status = import->relay != NULL ? WEIR_OK : join(import);
        if (status != WEIR_OK) return status;
        relay_t *relay = import->relay;
        weir__mutex_lock(&relay->lock);
        bool stuck = is_stuck(import->device->session, relay);
        if (!stuck) status = launch(import, relay, token);
        weir__mutex_unlock(&relay->lock);
        if (!stuck) return status;
        if (!is_new)
            return WEIR__FAIL(WEIR_ERROR_ABORTED,
                              "the driver dropped the stream's work: something else has aborted it");
        if ((status = weir__acl_relay_leave(import)) != WEIR_OK) return status;
    }
}

static weir_status_t destroy(weir__acl_device_t *device, relay_t *relay) {
    weir__acl_session_t *session = device->session;
    if (relay->native == NULL) return WEIR_OK;
    int state = WEIR__ACL_STREAM_COMPLETE;
    bool empty = session->api.aclrtStreamQuery(relay->native, &state) == 0 && state == WEIR__ACL_STREAM_COMPLETE;
    bool aborts = !empty && session->api.aclrtStreamAbort != NULL;
    weir_status_t status = aborts ? WEIR__ACL(session, aclrtStreamAbort, relay->native) : WEIR_OK;
    for (void **event = relay->events; event < relay->events + EVENTS && status == WEIR_OK; event++) {
        if (*event != NULL && (status = WEIR__ACL(session, aclrtDestroyEvent, *event)) == WEIR_OK) *event = NULL;
    }
    if (status != WEIR_OK) return status;
    weir__acl_unsubscribe(device, relay->native, &relay->subscribed, empty);
    return weir__acl_native_destroy(session, relay->native, empty);
}

/* The last import keeps it until it is destroyed, and no other can join it meanwhile. */
weir_status_t weir__acl_relay_leave(weir__acl_stream_t *import) {
    weir__acl_session_t *session = import->device->session;
    relay_t *relay = import->relay;
    if (relay == NULL) return WEIR_OK;
    weir__lock(&session->lock);
    bool last = relay->imports == 1;
    if (last) weir__list_remove(&relay->link);
    if (!last) relay->imports--;
    weir__unlock(&session->lock);
    if (last) {
        relay->stuck = true;
        weir_status_t status = destroy(import->device, relay);
        if (status != WEIR_OK) return status;
        uv_mutex_destroy(&relay->lock);
        free(relay);
    }
    import->relay = NULL;
    return WEIR_OK;
}
