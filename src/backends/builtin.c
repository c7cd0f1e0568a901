#include "backends/builtin.h"

#include "backends/acl/table.h"
#include "backends/cuda/table.h"
#include "backends/opencl/table.h"
#include "backends/sim/table.h"
#include "backends/xpu/table.h"

const weir__builtin_t weir__builtins[] = {
    {"acl", weir__acl_entry, true},        {"xpu", weir__xpu_entry, true},  {"cuda", weir__cuda_entry, true},
    {"opencl", weir__opencl_entry, false}, {"sim", weir__sim_entry, false}, {NULL, NULL, false},
};
