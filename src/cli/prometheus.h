/* A job's health in Prometheus's text format. docs/hangs.md has the metrics. */
#ifndef WEIR_CLI_PROMETHEUS_H
#define WEIR_CLI_PROMETHEUS_H

#include <jansson.h>

/* From what `weir status --json` prints. */
void print_metrics(const json_t *report);

#endif
