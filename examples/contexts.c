/* Several operator contexts, each with a stream of its own. A lease is exclusive, so switching the current stream
 * neither moves a context's work nor lets anybody else be handed its stream. */
#include "check.h"

enum { CONTEXTS = 3 };

typedef struct {
    weir_stream_t stream;
    weir_event_t done;
    char *workspace;
} context_t;

static context_t create_context(weir_device_t device, int index) {
    char name[32];
    (void)snprintf(name, sizeof name, "context-%d", index);
    context_t context = {.stream = acquire_named(device, name)};
    void *workspace = NULL;
    check(weir_event_create(device, 0, &context.done));
    check(weir_memory_alloc(device, WEIR_MEMORY_DEVICE, 1, &workspace));
    context.workspace = workspace;
    return context;
}

int main(void) {
    weir_runtime_t runtime;
    weir_device_t device = open_first_device(NULL, &runtime);
    context_t contexts[CONTEXTS];
    for (int i = 0; i < CONTEXTS; i++) contexts[i] = create_context(device, i);

    weir_stream_t user = acquire_named(device, "user");
    char results[CONTEXTS + 1] = "";
    for (int i = 0; i < CONTEXTS; i++) {
        check(weir_set_current_stream(i % 2 == 0 ? user : contexts[0].stream, NULL));
        check(weir_stream_fill(contexts[i].stream, contexts[i].workspace, (uint8_t)('a' + i), 1));
        check(weir_event_record(contexts[i].done, contexts[i].stream));
        check(weir_stream_wait_event(user, contexts[i].done));
        check(weir_stream_copy(user, &results[i], contexts[i].workspace, 1, WEIR_COPY_TO_HOST));
    }
    check(weir_stream_synchronize(user, WEIR_MS(5000)));

    for (int i = 0; i < CONTEXTS; i++) {
        weir_stream_info_t info = describe(contexts[i].stream);
        printf("%s ran %d; ", info.name, (int)info.submitted);
    }
    printf("gathered %s\n", results);
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return 0;
}
