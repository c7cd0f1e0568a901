/* Checks on flags and on structs that start with their size. */
#ifndef WEIR_BASE_ARGUMENTS_H
#define WEIR_BASE_ARGUMENTS_H

#include <string.h>
#include <weir/weir.h>

/* The size of a struct's first version, named by its last field there, so that it stays right as the struct grows. */
#define WEIR__SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

weir_status_t weir__flags_check(uint64_t flags, uint64_t known);

/* Checks the size that a caller's struct states. */
weir_status_t weir__struct_check(const void *theirs, size_t first_size);

/* Copies a caller's struct of any version into ours, and zeroes what it lacks. NULL gives all zeroes. */
weir_status_t weir__struct_read_given(void *ours, size_t our_size, const void *theirs, size_t first_size);

static inline weir_status_t weir__struct_read(void *ours, size_t our_size, const void *theirs, size_t first_size) {
    memset(ours, 0, our_size);
    return theirs != NULL ? weir__struct_read_given(ours, our_size, theirs, first_size) : WEIR_OK;
}

/* Copies ours into a caller's checked struct, keeping its size and zeroing what we do not know. */
void weir__struct_write(void *theirs, const void *ours, size_t our_size);

#endif
