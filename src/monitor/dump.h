/* What Weir knows of a runtime's streams, as JSON. docs/hangs.md has the format. Each gives NULL on failure. */
#ifndef WEIR_MONITOR_DUMP_H
#define WEIR_MONITOR_DUMP_H

#include <jansson.h>
#include <weir/weir.h>

/* An object with every device, its streams and their histories. */
json_t *weir__dump_json(weir_runtime_t runtime, weir_status_t *out_status);

/* An array with how far the streams that have marks have got. */
json_t *weir__marks_json(weir_runtime_t runtime);

#endif
