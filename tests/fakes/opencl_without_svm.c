/* The real OpenCL loader, except that the first $DEVICES_WITHOUT_SVM devices have no SVM. */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
cl_int clGetDeviceInfo(cl_device_id device, cl_device_info key, size_t room, void *value, size_t *size) {
    cl_int (*real)(cl_device_id, cl_device_info, size_t, void *, size_t *) = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "clGetDeviceInfo");
    cl_platform_id platform = NULL;
    cl_device_id first = NULL;
    if (key != CL_DEVICE_SVM_CAPABILITIES) return real(device, key, room, value, size);
    (void)clGetPlatformIDs(1, &platform, NULL);
    (void)clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &first, NULL);
    if (device == first || *getenv("DEVICES_WITHOUT_SVM") == '2') return CL_INVALID_VALUE; /* as OpenCL 1.2 says */
    return real(device, key, room, value, size);
}
