/* Memory, copies and fills. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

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
    return WEIR__ACL_ON(session, stream->state, aclrtMemcpyAsync, copy->dst, copy->size, copy->src, copy->size,
                        kind_of(copy), stream->native);
}

weir_status_t weir__acl_stream_fill(void *self, int device, const weir_backend_stream_t *stream, void *dst,
                                    uint8_t value, size_t size) {
    (void)device;
    weir__acl_session_t *session = self;
    return WEIR__ACL_ON(session, stream->state, aclrtMemsetAsync, dst, size, value, size, stream->native);
}

/* The vendor warns that up to Linux 5.10 the driver fails on memory that it did not allocate. */
static bool can_pin_any_memory(void) {
    struct utsname system;
    return uname(&system) == 0 && strverscmp(system.release, "5.11") >= 0;
}

/* aclrtHostRegister only maps memory for kernels; its successor pins. */
weir_status_t weir__acl_host_register(void *self, int device, void *pointer, size_t size) {
    (void)device;
    weir__acl_session_t *session = self;
    if ((uintptr_t)pointer % 4096 != 0)
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "ACL pins memory only at a multiple of 4,096");
    if (!can_pin_any_memory()) return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "ACL pins memory only from Linux 5.11 on");
    return WEIR__ACL(session, aclrtHostRegisterV2, pointer, size,
                     WEIR__ACL_REGISTER_MAPPED | WEIR__ACL_REGISTER_PINNED);
}

weir_status_t weir__acl_host_unregister(void *self, int device, void *pointer) {
    (void)device;
    weir__acl_session_t *session = self;
    return WEIR__ACL(session, aclrtHostUnregister, pointer);
}

weir_status_t weir__acl_stream_copy_batch(void *self, int device, const weir_backend_stream_t *stream,
                                          const weir_copy_range_t *ranges, size_t count, weir_copy_t direction) {
    weir__acl_session_t *session = self;
    void **dsts = direction != WEIR_COPY_ON_DEVICE ? malloc(count * (2 * sizeof *dsts + sizeof(size_t))) : NULL;
    if (dsts == NULL) return WEIR_ERROR_UNSUPPORTED;
    void **srcs = dsts + count;
    size_t *sizes = (size_t *)(srcs + count);
    for (size_t i = 0; i < count; i++) {
        dsts[i] = ranges[i].dst;
        srcs[i] = (void *)ranges[i].src;
        sizes[i] = ranges[i].size;
    }
    weir__acl_location_t here = {(uint32_t)device, WEIR__ACL_LOCATION_DEVICE};
    weir__acl_location_t host = {0, WEIR__ACL_LOCATION_HOST};
    bool upload = direction == WEIR_COPY_TO_DEVICE;
    weir__acl_batch_attributes_t attributes = {upload ? here : host, upload ? host : here, {0}};
    weir_status_t status = WEIR__ACL_ON(session, stream->state, aclrtMemcpyBatchAsync, dsts, sizes, srcs, sizes, count,
                                        &attributes, &(size_t){0}, 1, &(size_t){0}, stream->native);
    free((void *)dsts);
    return status;
}

weir_status_t weir__acl_peer_copy(void *self, int device, const weir_backend_stream_t *stream, int dst_device,
                                  int src_device, const weir_copy_range_t *range) {
    (void)dst_device;
    (void)src_device;
    weir_backend_copy_t copy = {sizeof copy, range->dst, range->src, range->size, WEIR_COPY_ON_DEVICE, 0};
    return stream != NULL ? weir__acl_stream_copy(self, device, stream, &copy) : weir__acl_copy(self, device, &copy);
}

/* It is never disabled, since the host program may have come to rely on it. */
weir_status_t weir__acl_peer_enable(void *self, int device, int peer) {
    weir__acl_session_t *session = self;
    int32_t can = 0;
    weir_status_t status = WEIR__ACL(session, aclrtDeviceCanAccessPeer, &can, device, peer);
    if (status == WEIR_OK && can == 0) return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "there is no path to device %d", peer);
    return status == WEIR_OK ? WEIR__ACL(session, aclrtDeviceEnablePeerAccess, peer, 0) : status;
}
