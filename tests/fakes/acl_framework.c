/* What the real torch_npu needs of AscendCL beyond what Weir does. The library that has this also goes by the names of
 * CANN's other libraries. */
#include <string.h>

#include "acl.h"

enum { NOT_SUPPORTED = 207000, STREAM_TIMEOUT = 507046 };

int aclrtCreateStreamWithConfig(void **out, uint32_t priority, uint32_t flags);
int aclrtMalloc(void **out, size_t size, int policy);
int aclsysGetVersionStr(char *package, char *version);

__attribute__((constructor)) static void serve_framework(void) {
    fake_serves_framework = true;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

FAKE_API(aclrtCreateStream, void **out) {
    return aclrtCreateStreamWithConfig(out, 0, 0);
}

FAKE_API(aclrtMallocAlign32, void **out, size_t size, int policy) {
    return aclrtMalloc(out, size, policy);
}

FAKE_API(aclsysGetCANNVersion, int package, char *version) {
    memcpy(version, "9.0.0", sizeof "9.0.0");
    return 0;
}

FAKE_API(aclrtGetSysParamOpt, int option, int64_t *value) {
    *value = 0;
    return 0;
}

FAKE_API(aclmdlRIGetId, const void *graph, uint32_t *id) {
    FAKE_ENTER();
    *id = (uint32_t)fake_graph_number(graph);
    return 0;
}

static fake_stream_t *find_busy_stream(void) {
    fake_stream_t *stream = fake_streams;
    while (stream != NULL && (stream->device != fake_bound_device() || stream->head == NULL)) stream = stream->next;
    return stream;
}

/* It holds the context's stream lock throughout (core/src/context/context.cc:1226). */
FAKE_API(aclrtSynchronizeDeviceWithTimeout, int32_t milliseconds) {
    FAKE_ENTER();
    uint64_t deadline = milliseconds > 0 ? uv_hrtime() + WEIR_MS(milliseconds) : WEIR_FOREVER;
    int code = 0;
    while (fake_settings.synchronizing_device) (void)fake_wait(WEIR_FOREVER);
    fake_settings.synchronizing_device = true;
    for (fake_stream_t *busy; code == 0 && (code = fake_device()->error) == 0 && (busy = find_busy_stream()) != NULL;) {
        if (busy->uncollected != 0) {
            acl_collect(busy);
        } else if (!fake_wait(uv_hrtime() + WEIR_MS(1)) && uv_hrtime() >= deadline) {
            code = STREAM_TIMEOUT;
        }
    }
    fake_settings.synchronizing_device = false;
    fake_wake();
    return acl_fail(code);
}

FAKE_API(aclrtResetDevice, int32_t device) {
    FAKE_ENTER();
    fake_is_finalised = true;
    return 0;
}

/* NOLINTEND(misc-unused-parameters) */

/* clang-format off */
/* Settings that change nothing here. */
#define HARMLESS(X) \
    X(aclAppLog) X(aclFinalize) X(aclSetCompileopt) X(aclrtCtxSetSysParamOpt) X(aclrtGetLastError) \
    X(aclrtPeekAtLastError) X(aclrtResetEvent) X(aclrtSetDeviceSatMode) X(aclrtSetOpExecuteTimeOut) \
    X(aclrtSetStreamAttribute) X(aclrtSetStreamOverflowSwitch) X(aclrtSetSysParamOpt) X(HcclSetConfig) \
    X(MsprofRegisterCallback)

/* Names that only have to exist. */
#define UNUSED(X) \
    X(MsprofGetHashId) X(MsprofReportAdditionalInfo) X(MsprofReportApi) X(MsprofReportCompactInfo) \
    X(MsprofSysCycleTime) X(aclCreateDataBuffer) X(aclCreateTensorDesc) X(aclDestroyDataBuffer) \
    X(aclDestroyTensorDesc) X(aclGetDeviceCapability) X(aclGetTensorDescDimV2) X(aclGetTensorDescFormat) \
    X(aclGetTensorDescNumDims) X(aclGetTensorDescType) X(aclSetTensorDescName) X(aclSetTensorFormat) \
    X(aclSetTensorPlaceMent) X(aclSetTensorShape) X(aclmdlFinalizeDump) X(aclmdlInitDump) X(aclmdlSetDump) \
    X(aclopCompileAndExecute) X(aclopCreateAttr) X(aclopDestroyAttr) X(aclopSetAttrBool) X(aclopSetAttrDataType) \
    X(aclopSetAttrFloat) X(aclopSetAttrInt) X(aclopSetAttrListBool) X(aclopSetAttrListFloat) X(aclopSetAttrListInt) \
    X(aclopSetAttrListListInt) X(aclopSetAttrString) X(aclrtBinaryGetFunction) X(aclrtBinaryLoadFromData) \
    X(aclrtDeviceGetBareTgid) X(aclrtFreePhysical) X(aclrtGetFunctionAddr) X(aclrtMallocPhysical) X(aclrtMapMem) \
    X(aclrtMemExportToShareableHandle) X(aclrtMemImportFromShareableHandle) X(aclrtMemSetPidToShareableHandle) \
    X(aclrtMemset) X(aclrtReleaseMemAddress) X(aclrtReserveMemAddress) X(aclrtUnmapMem) X(rtDevBinaryRegister) \
    X(rtFunctionRegister) X(rtGetC2cCtrlAddr) X(rtKernelLaunch)

#define SUCCEED(name) FAKE_API(name, void) { return 0; }
#define REFUSE(name) FAKE_API(name, void) { return NOT_SUPPORTED; }
HARMLESS(SUCCEED)
UNUSED(REFUSE)
/* clang-format on */
