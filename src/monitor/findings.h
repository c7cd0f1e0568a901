/* Lists of what the watchdog has found. */
#ifndef WEIR_MONITOR_FINDINGS_H
#define WEIR_MONITOR_FINDINGS_H

#include <jansson.h>
#include <weir/monitor.h>

#include "base/error.h"

typedef struct {
    weir_finding_t about; /* but for its two pointers */
    char message[WEIR__MESSAGE_SIZE];
    uint64_t since; /* these two are by the watchdog's clock; it is no finding until `due` */
    uint64_t due;
    uint64_t episode; /* tells a fault from one that was recovered since the last look */
    double began;     /* these two are Unix times, and 0 until it is due */
    double found;
    bool is_over;
} weir__finding_t;

typedef struct {
    weir__finding_t *items;
    size_t count;
    size_t capacity;
    bool incomplete; /* for want of memory */
} weir__findings_t;

/* Trouble that is not a stream's or a device's, and is due at once. */
weir__finding_t weir__finding_new(weir_finding_kind_t kind, uint64_t since);

/* Fills in the stream, and begins the message with it. */
void weir__finding_set_stream(weir__finding_t *finding, int device_index, const weir_stream_info_t *stream);

void weir__findings_add(weir__findings_t *findings, const weir__finding_t *finding);
void weir__findings_clear(weir__findings_t *findings);

/* The one about the same trouble, or NULL. */
const weir__finding_t *weir__findings_match(const weir__findings_t *findings, const weir__finding_t *finding);

/* Adds the streams and devices that have failed. STALE_HANDLE once the runtime is closed. */
weir_status_t weir__findings_add_faults(weir__findings_t *findings, weir_runtime_t runtime, uint64_t now,
                                        uint64_t grace);

/* What to log once it is over. */
void weir__finding_end(weir__finding_t *finding);

/* The first few, as the status file has them. */
json_t *weir__findings_json(const weir__findings_t *findings);

double weir__unix_time(void);

#endif
