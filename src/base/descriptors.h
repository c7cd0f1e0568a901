/* Files, as a guest in somebody else's process must use them. */
#ifndef WEIR_BASE_DESCRIPTORS_H
#define WEIR_BASE_DESCRIPTORS_H

#include <stddef.h>

/* Moves a new descriptor above 2, where a host with a closed standard stream would take it for that. Passes -1 on. */
int weir__descriptor_raise(int descriptor);

/* As open, but raised, closed on exec, and without waiting for the other end of a named pipe. */
int weir__open(const char *path, int flags);

/* Gives 0 or errno: ETIMEDOUT if a pipe from weir__open takes nothing for 5 s. A broken pipe or a file size limit
 * raises no signal. */
int weir__write_all(int descriptor, const char *bytes, size_t size);

#endif
