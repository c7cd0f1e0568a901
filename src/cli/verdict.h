/* What `weir status` concludes, in words. */
#ifndef WEIR_CLI_VERDICT_H
#define WEIR_CLI_VERDICT_H

#include "cli/job.h"

/* An object with "trouble", "cause", "suspects" and "verdict". Each process's status gets its "suspect". */
json_t *judge(job_t *job);

/* Appends how far a stream has got, from its entry in "marks". */
void describe_marks(const json_t *marks, char *text, size_t size);

#endif
