#include "backends/builtin.h"

#include "backends/acl/table.h"
#include "backends/sim/table.h"
#include "backends/xpu/table.h"

static weir_status_t open_unbuilt(const weir_backend_host_t *host, weir_backend_t *table,
                                  weir_backend_instance_t *out) {
    (void)table;
    (void)out;
    return host->fail(WEIR_ERROR_UNAVAILABLE, 0, "this version of Weir does not have that backend");
}

static const char *const vendor_keys[] = {"library", NULL};

/* A name that is kept for a backend, with the keys that portable programs pass for it. */
#define UNBUILT(backend, its_stream_keys)                                                                              \
    static const weir_backend_t *enter_##backend(const weir_backend_host_t *host) {                                    \
        (void)host;                                                                                                    \
        static const weir_backend_t table = {sizeof table, #backend, vendor_keys, its_stream_keys,                     \
                                             .open = open_unbuilt};                                                    \
        return &table;                                                                                                 \
    }

UNBUILT(cuda, NULL)
UNBUILT(opencl, NULL)

const weir__builtin_t weir__builtins[] = {
    {"acl", weir__acl_entry, true},  {"xpu", weir__xpu_entry, true},  {"cuda", enter_cuda, true},
    {"opencl", enter_opencl, false}, {"sim", weir__sim_entry, false}, {NULL, NULL, false},
};
