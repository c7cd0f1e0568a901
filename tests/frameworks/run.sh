#!/bin/sh
# Usage: run.sh PYTHON BUILD-DIR [PYTEST-ARGUMENT...]
# Tests the installed package beside the real torch_npu and cuda.core, over fake drivers, and PyOpenCL on PoCL.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=$1
cann=$2/tests/fakes/torch_npu
cuda=$2/tests/fakes/cuda_core
export POCL_CACHE_DIR="$2/pocl"
shift 2

# torch_npu checks that these folders exist, and links to or loads these libraries.
mkdir -p "$cann/opp" "$cann/runtime" "$cann/compiler"
for name in opapi hccl acl_op_compiler ge_runner graph acl_tdt_channel; do
    ln -sf libascendcl.so "$cann/lib64/lib$name.so"
done

ASCEND_HOME_PATH=$cann ASCEND_OPP_PATH=$cann/opp LD_LIBRARY_PATH=$cann/lib64:$cuda/lib64 \
    OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd WEIR_BACKEND='' WEIR_OPTIONS='' PYTHONDONTWRITEBYTECODE=1 \
    "$python" -m pytest "$here" "$@"
