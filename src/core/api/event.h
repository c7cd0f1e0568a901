/* The events that users hold. */
#ifndef WEIR_CORE_API_EVENT_H
#define WEIR_CORE_API_EVENT_H

#include "core/api/runtime.h"
#include "core/stream/recording.h"

/* The present recording of an event, which the caller must release. INVALID_ARGUMENT if it is another runtime's. */
weir_status_t weir__event_recording(weir_event_t event, const weir__runtime_t *runtime, weir__recording_t *out);

/* Makes the device's failed events count as never recorded, if their streams have been recovered. */
void weir__events_forget_failures(weir__device_t *device);

#endif
