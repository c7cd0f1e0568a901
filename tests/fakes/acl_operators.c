/* A few of CANN's operators, for contiguous float32 tensors. A fill with one of the values below misbehaves instead. */
#include <stdlib.h>

#include "acl.h"

enum {
    FAULTS = -1,         /* the kernel fails */
    IS_REFUSED = -2,     /* the launch does */
    HANGS = -1000,       /* less a gate's number: the kernel runs until that is opened */
    LAUNCH_HANGS = -2000 /* likewise: the launching thread waits */
};

enum { FLOAT32 = 0, INT64 = 9, FLOAT64 = 11, AI_CORE_EXCEPTION = 507015, INVALID_PARAMETER = 161002 };

typedef struct {
    float *data;
    int64_t count;
} tensor_t;

/* out = a + scale * b, where a missing `a` is all zeroes and a missing `b` all ones. */
typedef struct {
    tensor_t out;
    const float *a;
    const float *b;
    double scale;
} operator_t;

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
/* NOLINTBEGIN(misc-unused-parameters) */

static void *allocate(size_t size) {
    void *memory = malloc(size);
    FAKE_REQUIRE(memory != NULL);
    return memory;
}

WEIR_API tensor_t *aclCreateTensor(const int64_t *sizes, uint64_t rank, int type, const int64_t *strides,
                                   int64_t offset, int format, const int64_t *storage_sizes, uint64_t storage_rank,
                                   float *data) {
    tensor_t *tensor = allocate(sizeof *tensor);
    FAKE_REQUIRE(type == FLOAT32);
    tensor->data = data + offset;
    tensor->count = 1;
    for (uint64_t i = 0; i < rank; i++) tensor->count *= sizes[i];
    return tensor;
}

WEIR_API double *aclCreateScalar(const void *value, int type) {
    double *scalar = allocate(sizeof *scalar);
    FAKE_REQUIRE(type == FLOAT32 || type == INT64 || type == FLOAT64);
    *scalar = type == FLOAT64 ? *(const double *)value
              : type == INT64 ? (double)*(const int64_t *)value
                              : *(const float *)value;
    return scalar;
}

FAKE_API(aclDestroyTensor, tensor_t *tensor) {
    free(tensor);
    return 0;
}

FAKE_API(aclDestroyScalar, double *scalar) {
    free(scalar);
    return 0;
}

static bool is_fill(const operator_t *it) {
    return it->a == NULL && it->b == NULL;
}

/* The operator is never freed, since a graph may run it again. */
static int compute(void *arg) {
    const operator_t *it = arg;
    if (is_fill(it) && it->scale == FAULTS) return AI_CORE_EXCEPTION;
    for (int64_t i = 0; i < it->out.count; i++)
        it->out.data[i] = (float)((it->a != NULL ? it->a[i] : 0) + it->scale * (it->b != NULL ? it->b[i] : 1));
    return 0;
}

static int await_gate(size_t number) {
    FAKE_ENTER();
    while (!fake_is_open(number)) (void)fake_wait(WEIR_FOREVER);
    return 0;
}

static int launch(operator_t *it, void *stream) {
    double value = is_fill(it) ? it->scale : 0;
    if (value <= LAUNCH_HANGS) return await_gate((size_t)(LAUNCH_HANGS - value));
    if (value <= HANGS) return fake_gate(stream, (size_t)(HANGS - value));
    return value == IS_REFUSED ? INVALID_PARAMETER : fake_launch(stream, compute, it);
}

static int prepare(operator_t it, uint64_t *workspace_size, operator_t **out) {
    *workspace_size = 0;
    *(*out = allocate(sizeof it)) = it;
    return 0;
}

/* clang-format off */
#define LIST(...) __VA_ARGS__
#define OPERATOR(name, parameters, ...) \
    FAKE_API(name##GetWorkspaceSize, LIST parameters, uint64_t *size, operator_t **made) { \
        return prepare((operator_t){__VA_ARGS__}, size, made); \
    } \
    FAKE_API(name, void *workspace, uint64_t size, operator_t *it, void *stream) { return launch(it, stream); }

typedef const tensor_t *in_t;
OPERATOR(aclnnInplaceZero, (in_t self), *self, NULL, NULL, 0)
OPERATOR(aclnnInplaceOne, (in_t self), *self, NULL, NULL, 1)
OPERATOR(aclnnInplaceFillScalar, (in_t self, const double *value), *self, NULL, NULL, *value)
OPERATOR(aclnnInplaceCopy, (in_t self, in_t other), *self, other->data, NULL, 0)
OPERATOR(aclnnInplaceAdd, (in_t self, in_t other, const double *alpha), *self, self->data, other->data, *alpha)
OPERATOR(aclnnInplaceAdds, (in_t self, const double *other, const double *alpha), *self, self->data, NULL, *other * *alpha)
OPERATOR(aclnnAdd, (in_t self, in_t other, const double *alpha, in_t out), *out, self->data, other->data, *alpha)
OPERATOR(aclnnAdds, (in_t self, const double *other, const double *alpha, in_t out), *out, self->data, NULL, *other * *alpha)
/* clang-format on */

/* NOLINTEND(misc-unused-parameters) */
