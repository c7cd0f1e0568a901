/* The file that says what a process was doing when it got stuck. One thread uses it. */
#ifndef WEIR_MONITOR_EVIDENCE_H
#define WEIR_MONITOR_EVIDENCE_H

#include "monitor/status_file.h"

/* Writes it beside the status file, and fills in the status's `evidence` and `where`. Without findings it goes to a
 * file of its own, so that a slow step does not replace the evidence of a hang. */
weir_status_t weir__evidence_write(weir_runtime_t runtime, const weir_monitor_options_t *options,
                                   const weir__status_file_t *file, const json_t *findings, weir__status_t *status);

#endif
