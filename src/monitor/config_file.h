/* Notices each change to the configuration file. One thread at a time uses it. */
#ifndef WEIR_MONITOR_CONFIG_FILE_H
#define WEIR_MONITOR_CONFIG_FILE_H

#include "monitor/config.h"

/* With the content too, since two edits can fall within one tick of a file system's clock. */
typedef struct {
    uint64_t inode;
    int64_t seconds;
    int64_t nanoseconds;
    uint64_t content;
} weir__file_version_t;

typedef struct {
    char path[PATH_MAX];
    int64_t rank;
    weir__file_version_t seen;
} weir__config_file_t;

/* A file that is there already counts as seen. */
weir_status_t weir__config_file_init(weir__config_file_t *file, const char *directory, int64_t rank);

/* Gives OK for a new configuration, NOT_READY if there is nothing new, and an error once for each bad version. */
weir_status_t weir__config_file_poll(weir__config_file_t *file, weir__config_t *out);

#endif
