#!/bin/sh
# Usage: python.sh SOURCE-DIR WHEEL BUILD-DIR
# Installs the wheel in a new virtual environment outside the source, and tests it there.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv env
env/bin/pip install -q "$2" 'pytest==9.*' gevent ml_dtypes numpy prometheus-client </dev/null

# It brings every library that a bare machine lacks.
ldd env/lib/python*/site-packages/weir/_core*.so >needed
if grep -E 'lib(weir|uv|jansson)' needed | grep -v /site-packages/; then exit 1; fi

WEIR_BACKEND='' WEIR_OPTIONS='' WEIR_LOG='' WEIR_TRACE='' PROF_CONFIG_PATH='' WEIR_FAKES=$3/tests/fakes \
    OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd POCL_CACHE_DIR=$3/pocl env/bin/python -m pytest "$1/tests/python"
