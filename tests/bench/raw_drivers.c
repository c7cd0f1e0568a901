/* ACL, XRE and CUDA without Weir, on the device that Weir has left bound. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "backends/acl/api.h"
#include "backends/cuda/api.h"
#include "backends/xpu/api.h"
#include "bench.h"

static weir__acl_api_t acl;
static struct { /* what a program would call, and Weir does not */
    int (*aclrtSynchronizeStream)(void *stream);
    int (*aclrtLaunchHostFunc)(void *stream, void (*fn)(void *arg), void *arg);
} usual_acl;
static weir__xpu_api_t xpu;
static weir__cuda_api_t cuda;

void must_succeed(const char *call, int code) {
    char why[32];
    if (code == 0) return;
    (void)snprintf(why, sizeof why, "vendor code %d", code);
    give_up(call, why);
}

void *named_library(const char *backend) {
    char text[4096];
    (void)snprintf(text, sizeof text, "%s.library=", backend);
    const char *path = bench.options != NULL ? strstr(bench.options, text) : NULL;
    if (path == NULL) return NULL;
    path += strlen(text);
    (void)snprintf(text, sizeof text, "%.*s", (int)strcspn(path, ","), path);
    return dlopen(text, RTLD_NOW | RTLD_NOLOAD);
}

void *loaded_library(const char *backend, const char *const *names) {
    void *library = named_library(backend);
    for (; library == NULL && *names != NULL; names++) library = dlopen(*names, RTLD_NOW | RTLD_NOLOAD);
    if (library == NULL) give_up("cannot find the driver's library", "name it with --options");
    return library;
}

static void *acl_stream_create(void) {
    void *made = NULL;
    RAW(acl, aclrtCreateStreamWithConfig, &made, 0, WEIR__ACL_STREAM_FAST_LAUNCH);
    return made;
}
static void acl_stream_destroy(void *stream) {
    RAW(acl, aclrtDestroyStream, stream);
}
static void acl_synchronize(void *stream) {
    RAW(usual_acl, aclrtSynchronizeStream, stream);
}
static void *acl_event_create(void) {
    void *made = NULL;
    must_succeed("aclrtCreateEvent", acl.aclrtCreateEventExWithFlag != NULL
                                         ? acl.aclrtCreateEventExWithFlag(&made, WEIR__ACL_EVENT_SYNC)
                                         : acl.aclrtCreateEvent(&made));
    return made;
}
static void acl_event_destroy(void *event) {
    RAW(acl, aclrtDestroyEvent, event);
}
static void acl_record(void **event, void *stream) {
    RAW(acl, aclrtRecordEvent, *event, stream);
}
static void acl_wait(void *stream, void *event) {
    RAW(acl, aclrtStreamWaitEvent, stream, event);
}
static void acl_event_synchronize(void *event) {
    for (int state = 0; state != WEIR__ACL_EVENT_COMPLETE;) RAW(acl, aclrtQueryEventStatus, event, &state);
}
static int acl_upload(void *stream, void *dst, const void *src, size_t size) {
    return acl.aclrtMemcpyAsync(dst, size, src, size, WEIR__ACL_HOST_TO_DEVICE, stream);
}
static void acl_ask(void *event) {
    RAW(acl, aclrtQueryEventStatus, event, &(int){0});
}
static void acl_launch(void *stream, void (*fn)(void *arg)) {
    RAW(usual_acl, aclrtLaunchHostFunc, stream, fn, NULL);
}

static void *xpu_stream_create(void) {
    void *made = NULL;
    RAW(xpu, xpu_stream_create, &made);
    return made;
}
static void xpu_stream_destroy(void *stream) {
    RAW(xpu, xpu_stream_destroy, stream);
}
static void xpu_synchronize(void *stream) {
    while (xpu.xpu_wait(stream) == -WEIR__XPU_TIMEOUT) {
    }
}
static void *xpu_event_create(void) {
    void *made = NULL;
    RAW(xpu, xpu_event_create, &made);
    return made;
}
static void xpu_event_destroy(void *event) {
    RAW(xpu, xpu_event_destroy, event);
}
static void xpu_record(void **event, void *stream) {
    RAW(xpu, xpu_event_record, *event, stream);
}
static void xpu_wait(void *stream, void *event) {
    RAW(xpu, xpu_stream_wait_event, stream, event);
}
static void xpu_event_synchronize(void *event) {
    while (xpu.xpu_event_wait(event) == -WEIR__XPU_TIMEOUT) {
    }
}
static void xpu_query(void *event) {
    RAW(xpu, xpu_event_query, event);
}

static void *cuda_stream_create(void) {
    void *made = NULL;
    RAW(cuda, cuStreamCreateWithPriority, &made, WEIR__CUDA_STREAM_NON_BLOCKING, 0);
    return made;
}
static void cuda_stream_destroy(void *stream) {
    RAW(cuda, cuStreamDestroy_v2, stream);
}
static void cuda_synchronize(void *stream) {
    RAW(cuda, cuStreamSynchronize, stream);
}
static void *cuda_event_create(void) {
    void *made = NULL;
    RAW(cuda, cuEventCreate, &made, WEIR__CUDA_EVENT_DISABLE_TIMING | WEIR__CUDA_EVENT_BLOCKING_SYNC);
    return made;
}
static void cuda_event_destroy(void *event) {
    RAW(cuda, cuEventDestroy_v2, event);
}
static void cuda_record(void **event, void *stream) {
    RAW(cuda, cuEventRecord, *event, stream);
}
static void cuda_wait(void *stream, void *event) {
    RAW(cuda, cuStreamWaitEvent, stream, event, 0);
}
static void cuda_event_synchronize(void *event) {
    RAW(cuda, cuEventSynchronize, event);
}
static void cuda_query(void *event) {
    RAW(cuda, cuEventQuery, event);
}
static int cuda_upload(void *stream, void *dst, const void *src, size_t size) {
    return cuda.cuMemcpyAsync((uintptr_t)dst, (uintptr_t)src, size, stream);
}
static void cuda_ask(void *event) {
    (void)cuda.cuEventQuery(event);
}
static void cuda_launch(void *stream, void (*fn)(void *arg)) {
    RAW(cuda, cuLaunchHostFunc, stream, fn, NULL);
}

static raw_t load_acl(weir__acl_api_t *api) {
    void *library = loaded_library("acl", (const char *const[]){"libascendcl.so", "libacl_rt.so", NULL});
    WEIR__ACL_FUNCTIONS(LOOK_UP)
    *(void **)&usual_acl.aclrtSynchronizeStream = dlsym(library, "aclrtSynchronizeStream");
    *(void **)&usual_acl.aclrtLaunchHostFunc = dlsym(library, "aclrtLaunchHostFunc");
    return (raw_t){acl_stream_create,
                   acl_stream_destroy,
                   acl_synchronize,
                   acl_event_create,
                   acl_event_destroy,
                   acl_record,
                   acl_wait,
                   acl_event_synchronize,
                   acl_event_synchronize,
                   usual_acl.aclrtLaunchHostFunc != NULL ? acl_launch : NULL,
                   NULL,
                   api->aclrtCreateEventExWithFlag != NULL ? acl_upload : NULL,
                   acl_ask};
}

static raw_t load_xpu(weir__xpu_api_t *api) {
    void *library = loaded_library("xpu", (const char *const[]){"libxpurt.so.2", "libxpurt.so.1", "libxpurt.so", NULL});
    WEIR__XPU_FUNCTIONS(LOOK_UP)
    return (raw_t){xpu_stream_create,
                   xpu_stream_destroy,
                   xpu_synchronize,
                   xpu_event_create,
                   xpu_event_destroy,
                   xpu_record,
                   xpu_wait,
                   xpu_event_synchronize,
                   api->xpu_event_query != NULL ? xpu_query : NULL,
                   NULL,
                   NULL,
                   NULL,
                   NULL};
}

static raw_t load_cuda(weir__cuda_api_t *api) {
    void *library = loaded_library("cuda", (const char *const[]){"libcuda.so.1", NULL});
    WEIR__CUDA_FUNCTIONS(LOOK_UP)
    return (raw_t){cuda_stream_create,
                   cuda_stream_destroy,
                   cuda_synchronize,
                   cuda_event_create,
                   cuda_event_destroy,
                   cuda_record,
                   cuda_wait,
                   cuda_event_synchronize,
                   cuda_query,
                   cuda_launch,
                   NULL,
                   cuda_upload,
                   cuda_ask};
}

const raw_t *raw_driver(const char *backend) {
    static raw_t loaded;
    if (strcmp(backend, "acl") == 0) loaded = load_acl(&acl);
    if (strcmp(backend, "xpu") == 0) loaded = load_xpu(&xpu);
    if (strcmp(backend, "cuda") == 0) loaded = load_cuda(&cuda);
    return loaded.record != NULL ? &loaded : NULL;
}
