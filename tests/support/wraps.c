#include "wraps.h"

#include <errno.h>
#include <string.h>

_Thread_local long allocations;
_Thread_local long searches;
atomic_long live_blocks;
_Thread_local void (*on_lock)(const uv_mutex_t *mutex);
injector_t failing_allocations;
injector_t failing_threads;

static bool fails(injector_t *injector) {
    long left = atomic_load(&injector->countdown);
    while (left > 0 && !(left == 1 && injector->persistent) &&
           !atomic_compare_exchange_weak(&injector->countdown, &left, left - 1)) {
    }
    if (left == 1) injector->fired = true;
    return left == 1;
}

static bool may_allocate(bool is_new) {
    allocations++;
    if (fails(&failing_allocations)) return false;
    if (is_new) atomic_fetch_add(&live_blocks, 1);
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses these names */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__real_reallocarray(void *block, size_t count, size_t size);
int __real_posix_memalign(void **out, size_t alignment, size_t size);
void __real_free(void *block);
void *__real_tsearch(const void *key, void **root, int (*compare)(const void *, const void *));
void *__real_tfind(const void *key, void *const *root, int (*compare)(const void *, const void *));
int __real_pthread_mutex_lock(uv_mutex_t *mutex);
int __real_pthread_mutex_trylock(uv_mutex_t *mutex);
int __real_uv_thread_create(uv_thread_t *out, uv_thread_cb run, void *arg);

void *__wrap_malloc(size_t size) {
    return may_allocate(true) ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return may_allocate(true) ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *block, size_t size) {
    return may_allocate(block == NULL) ? __real_realloc(block, size) : NULL;
}

void *__wrap_reallocarray(void *block, size_t count, size_t size) {
    return may_allocate(block == NULL) ? __real_reallocarray(block, count, size) : NULL;
}

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    return may_allocate(true) ? __real_posix_memalign(out, alignment, size) : ENOMEM;
}

void __wrap_free(void *block) {
    if (block != NULL) atomic_fetch_sub(&live_blocks, 1);
    __real_free(block);
}

char *__wrap_strdup(const char *text) {
    char *copy = __wrap_malloc(strlen(text) + 1);
    return copy != NULL ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void *__wrap_tsearch(const void *key, void **root, int (*compare)(const void *, const void *)) {
    return may_allocate(false) ? __real_tsearch(key, root, compare) : NULL;
}

void *__wrap_tfind(const void *key, void *const *root, int (*compare)(const void *, const void *)) {
    searches++;
    return __real_tfind(key, root, compare);
}

int __wrap_pthread_mutex_lock(uv_mutex_t *mutex) {
    if (on_lock != NULL) on_lock(mutex);
    return __real_pthread_mutex_lock(mutex);
}

int __wrap_pthread_mutex_trylock(uv_mutex_t *mutex) {
    if (on_lock != NULL) on_lock(mutex);
    return __real_pthread_mutex_trylock(mutex);
}

int __wrap_uv_thread_create(uv_thread_t *out, uv_thread_cb run, void *arg) {
    return fails(&failing_threads) ? UV_EAGAIN : __real_uv_thread_create(out, run, arg);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
