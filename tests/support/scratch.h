/* Files for tests, in a directory that is removed at exit. */
#ifndef WEIR_TESTS_SCRATCH_H
#define WEIR_TESTS_SCRATCH_H

#include <jansson.h>

#include "rig.h"

/* A path that nothing has yet. The last 16 stay valid. */
const char *fresh_path(void);
const char *path_in(const char *directory, const char *name);

void write_file(const char *path, const void *bytes, size_t size);
void remove_tree(const char *path);

/* Parses a file strictly. The last four results stay valid. */
json_t *read_json(const char *path);

/* "" and -1 for what is not there. */
const char *text_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);

/* Runs in a forked child, which then calls exit; gives its wait status. */
int in_a_child(void (*run)(const char *path), const char *path);

#endif
