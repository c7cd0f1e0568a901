#include "base/arguments.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

/* No struct will grow this far, so a larger size is one that was never set. */
enum { LARGEST_STRUCT = 4096 };

weir_status_t weir__flags_check(uint64_t flags, uint64_t known) {
    return (flags & ~known) == 0 ? WEIR_OK : WEIR__INVALID("unknown flags 0x%" PRIx64, flags & ~known);
}

static size_t stated_size(const void *theirs) {
    return *(const size_t *)theirs;
}

weir_status_t weir__struct_check(const void *theirs, size_t first_size) {
    size_t size = stated_size(theirs);
    if (size >= first_size && size <= LARGEST_STRUCT) return WEIR_OK;
    return WEIR__INVALID("struct_size is %zu; set it to the sizeof the struct, which is at least %zu", size,
                         first_size);
}

weir_status_t weir__struct_read_given(void *ours, size_t our_size, const void *theirs, size_t first_size) {
    weir_status_t status = weir__struct_check(theirs, first_size);
    if (status != WEIR_OK) return status;

    size_t size = stated_size(theirs);
    for (size_t offset = our_size; offset < size; offset++) {
        if (((const unsigned char *)theirs)[offset] != 0) {
            return WEIR__INVALID("the struct sets a field at byte %zu that Weir %s does not know", offset,
                                 weir_version());
        }
    }
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return WEIR_OK;
}

void weir__struct_write(void *theirs, const void *ours, size_t our_size) {
    size_t size = stated_size(theirs);
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    *(size_t *)theirs = size;
}
