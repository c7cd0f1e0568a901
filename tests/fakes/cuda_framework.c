/* What the real cuda.core needs of CUDA's driver beyond what Weir does. */
#include <dlfcn.h>
#include <stdio.h>

#include "engine.h"

enum { NON_BLOCKING = 1, NOT_SUPPORTED = 801, DEEPEST_STACK = 8 };

int cuCtxGetCurrent(void **out);
int cuCtxSetCurrent(void *wanted);

static _Thread_local void *pushed[DEEPEST_STACK];
static _Thread_local size_t depth;

__attribute__((constructor)) static void serve_framework(void) {
    fake_serves_framework = true;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

FAKE_API(cuCtxPushCurrent_v2, void *wanted) {
    FAKE_REQUIRE(depth < DEEPEST_STACK);
    return cuCtxGetCurrent(&pushed[depth++]) + cuCtxSetCurrent(wanted);
}

FAKE_API(cuCtxPopCurrent_v2, void **out) {
    FAKE_REQUIRE(depth > 0);
    return cuCtxGetCurrent(out != NULL ? out : &(void *){NULL}) + cuCtxSetCurrent(pushed[--depth]);
}

FAKE_API(cuDevicePrimaryCtxRelease_v2, int device) {
    return 0;
}

FAKE_API(cuStreamGetDevice, void *stream, int *device) {
    FAKE_ENTER();
    *device = (uintptr_t)stream <= 2 ? fake_bound_device() : fake_stream(stream)->device;
    return 0;
}

FAKE_API(cuStreamGetFlags, void *stream, unsigned *flags) {
    *flags = NON_BLOCKING;
    return 0;
}

FAKE_API(cuGetErrorName, int code, const char **name) {
    *name = "CUDA_ERROR";
    return 0;
}

static int refuse(void) {
    return NOT_SUPPORTED;
}

/* cuda.core wants every function of CUDA's to be found. */
FAKE_API(cuGetProcAddress_v2, const char *name, int (**out)(void), int version, uint64_t flags, int *result) {
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    char second[128];
    (void)snprintf(second, sizeof second, "%s_v2", name);
    *(void **)out = dlsym(self, dlsym(self, second) != NULL ? second : name);
    if (*out == NULL) *out = refuse;
    if (result != NULL) *result = 0;
    return 0;
}

/* NOLINTEND(misc-unused-parameters) */
