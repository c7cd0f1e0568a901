// Weir's CUDA declarations against the toolkit's header. It only has to compile.
#if __has_include(<cuda.h>)
#include <cuda.h>
#include <cudaTypedefs.h>
#include <string_view>

#include "compare.h"

// The header's new names for these would reach into the backend's struct.
#undef cuMemcpyBatchAsync
#undef cuStreamGetCaptureInfo
#include "backends/cuda/api.h"

static_assert(
    std::is_same_v<plain<PFN_cuStreamGetCaptureInfo_v10010>::type, decltype(weir__cuda_api_t::cuStreamGetCaptureInfo)>);
#if CUDA_VERSION >= 12080
static_assert(
    std::is_same_v<plain<PFN_cuMemcpyBatchAsync_v12080>::type, decltype(weir__cuda_api_t::cuMemcpyBatchAsync)>);
SAME_NUMBER(sizeof(weir__cuda_copy_attributes_t), sizeof(CUmemcpyAttributes));
SAME_NUMBER(offsetof(weir__cuda_copy_attributes_t, source_order), offsetof(CUmemcpyAttributes, srcAccessOrder));
SAME_NUMBER(WEIR__CUDA_SOURCE_IN_STREAM_ORDER, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
#endif

WEIR__CUDA_FUNCTIONS(SAME_FUNCTION)

// The header renames a function whose meaning has changed. Only the elapsed time's older one is taken on purpose: the
// newer is missing from drivers before 12.8.
#define TEXT(name) #name
#define IS_LATEST(need, result, name, parameters)                                                                      \
    static_assert(std::string_view(#name) == TEXT(name) || std::string_view(#name) == "cuEventElapsedTime", #name);
WEIR__CUDA_FUNCTIONS(IS_LATEST)

SAME_NUMBER(WEIR__CUDA_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY);
SAME_NUMBER(WEIR__CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME_NUMBER(WEIR__CUDA_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_NUMBER(WEIR__CUDA_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
SAME_NUMBER(WEIR__CUDA_POOL_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME_NUMBER(sizeof(weir__cuda_pool_properties_t), sizeof(CUmemPoolProps));
SAME_NUMBER(offsetof(weir__cuda_pool_properties_t, location_type), offsetof(CUmemPoolProps, location.type));
SAME_NUMBER(offsetof(weir__cuda_pool_properties_t, location), offsetof(CUmemPoolProps, location.id));
SAME_NUMBER(WEIR__CUDA_CAPTURE_IMPLICIT, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
SAME_NUMBER(WEIR__CUDA_NOT_CAPTURING, CU_STREAM_CAPTURE_STATUS_NONE);
SAME_NUMBER(WEIR__CUDA_CAPTURE_ACTIVE, CU_STREAM_CAPTURE_STATUS_ACTIVE);
SAME_NUMBER(WEIR_BACKEND_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_NUMBER(WEIR__CUDA_NOT_READY, CUDA_ERROR_NOT_READY);
SAME_NUMBER(WEIR__CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME_NUMBER(WEIR__CUDA_EVENT_BLOCKING_SYNC, CU_EVENT_BLOCKING_SYNC);
SAME_NUMBER(WEIR__CUDA_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);
SAME_NUMBER(WEIR__CUDA_HOST_ALLOC_PORTABLE, CU_MEMHOSTALLOC_PORTABLE);
SAME_NUMBER(WEIR__CUDA_HOST_REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE);
SAME_NUMBER(WEIR__CUDA_ACCESS_READ_WRITE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME_NUMBER(sizeof(weir__cuda_access_t), sizeof(CUmemAccessDesc));
SAME_NUMBER(offsetof(weir__cuda_access_t, flags), offsetof(CUmemAccessDesc, flags));
SAME_NUMBER(WEIR__CUDA_HAS_PRIORITIES, CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED);
SAME_NUMBER(WEIR__CUDA_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE);
SAME_NUMBER(WEIR__CUDA_HOST_REGISTER_READ_ONLY, CU_MEMHOSTREGISTER_READ_ONLY);
SAME_NUMBER(WEIR__CUDA_GRAPH_AUTO_FREE, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
SAME_NUMBER(WEIR__CUDA_USES_HOST_POINTERS, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
SAME_NUMBER(WEIR__CUDA_HAS_MEMORY_POOLS, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
#endif
