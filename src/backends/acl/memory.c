/* Memory, copies and fills. */
#include "backends/acl/slots.h"
#include "base/error.h"

/* Where pinned memory may be misaligned, it is padded, and the byte in front of it says by how much. */
static weir_status_t allocate_pinned(weir__acl_session_t *session, size_t size, void **out) {
    if (!session->pads_pinned_memory) return WEIR__ACL(session, aclrtMallocHost, out, size);
    if (size > SIZE_MAX - WEIR__ACL_ALIGNMENT) return WEIR__NO_MEMORY("a pinned block of that size");
    void *block = NULL;
    weir_status_t status = WEIR__ACL(session, aclrtMallocHost, &block, size + WEIR__ACL_ALIGNMENT);
    if (status != WEIR_OK) return status;
    size_t padding = WEIR__ACL_ALIGNMENT - (uintptr_t)block % WEIR__ACL_ALIGNMENT;
    ((uint8_t *)block)[padding - 1] = (uint8_t)padding;
    *out = (uint8_t *)block + padding;
    return WEIR_OK;
}

weir_status_t weir__acl_memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out) {
    (void)device;
    weir__acl_session_t *session = self;
    return kind == WEIR_MEMORY_DEVICE ? WEIR__ACL(session, aclrtMalloc, out, size, WEIR__ACL_HUGE_PAGES_FIRST)
                                      : allocate_pinned(session, size, out);
}

weir_status_t weir__acl_memory_free(void *self, int device, weir_memory_t kind, void *pointer) {
    (void)device;
    weir__acl_session_t *session = self;
    if (kind == WEIR_MEMORY_DEVICE) return WEIR__ACL(session, aclrtFree, pointer);
    uint8_t *bytes = pointer;
    return WEIR__ACL(session, aclrtFreeHost, session->pads_pinned_memory ? bytes - bytes[-1] : bytes);
}

weir_status_t weir__acl_memory_info(void *self, int device, uint64_t *out_free, uint64_t *out_total) {
    weir__acl_session_t *session = self;
    if (atomic_load(&session->devices[device].context) == NULL) {
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "ACL can tell only once the device is in use");
    }
    return WEIR__ACL(session, aclrtGetMemInfo, WEIR__ACL_HBM_MEMORY, out_free, out_total);
}

static int kind_of(const weir_backend_copy_t *copy) {
    if (copy->direction == WEIR_COPY_ON_DEVICE) return WEIR__ACL_DEVICE_TO_DEVICE;
    return copy->direction == WEIR_COPY_TO_DEVICE ? WEIR__ACL_HOST_TO_DEVICE : WEIR__ACL_DEVICE_TO_HOST;
}

weir_status_t weir__acl_copy(void *self, int device, const weir_backend_copy_t *copy) {
    (void)device;
    weir__acl_session_t *session = self;
    return WEIR__ACL(session, aclrtMemcpy, copy->dst, copy->size, copy->src, copy->size, kind_of(copy));
}

/* With pageable memory CANN 8.0 fails when the task runs, and later releases block without a timeout. */
weir_status_t weir__acl_stream_copy(void *self, int device, const weir_backend_stream_t *stream,
                                    const weir_backend_copy_t *copy) {
    (void)device;
    weir__acl_session_t *session = self;
    if ((copy->flags & WEIR_BACKEND_COPY_PAGEABLE) != 0) return WEIR_ERROR_UNSUPPORTED;
    return WEIR__ACL_ON(session, stream, aclrtMemcpyAsync, copy->dst, copy->size, copy->src, copy->size, kind_of(copy),
                        stream->native);
}

weir_status_t weir__acl_stream_fill(void *self, int device, const weir_backend_stream_t *stream, void *dst,
                                    uint8_t value, size_t size) {
    (void)device;
    weir__acl_session_t *session = self;
    return WEIR__ACL_ON(session, stream, aclrtMemsetAsync, dst, size, value, size, stream->native);
}
