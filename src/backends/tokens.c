#include "backends/tokens.h"

#include <pthread.h>

#include "base/handle.h"

typedef enum { QUEUED, RUNNING, LINGERING, ENDED } stage_t;

typedef struct {
    weir__slot_t slot; /* its owner is the device */
    void *native;
    weir_backend_call_t *call;
    _Atomic stage_t stage; /* ENDED releases the call's writes to whoever finds that it does not linger */
} token_t;

/* Raised before a token lingers and lowered after, so that 0 spares a search. Lowering releases like ENDED. */
static _Atomic size_t lingering;

/* Only orders a lingering call's end with the thread that sleeps for it. libuv's have no static initialisers. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;

static void finalize(void *token) {
    (void)token;
}

static weir__table_t tokens = WEIR__TABLE(WEIR__HANDLE_TOKEN, "host function", token_t, finalize);

void *weir__token_issue(const void *device, const weir_backend_stream_t *stream, weir_backend_call_t *call) {
    token_t *token = weir__slot_take(&tokens, device);
    if (token == NULL) return NULL;
    token->native = stream->native;
    token->call = call;
    atomic_store(&token->stage, QUEUED);
    uint64_t id = weir__slot_id(&token->slot);
    weir__slot_publish(&token->slot);
    weir__slot_release(&token->slot);
    return (void *)(uintptr_t)weir__handle_shorten(id); /* NOLINT(performance-no-int-to-ptr): it is only carried */
}

static token_t *retain(void *token) {
    return weir__handle_retain(&tokens, weir__handle_restore(&tokens, (uintptr_t)token));
}

static bool move(token_t *token, stage_t from, stage_t to) {
    return atomic_compare_exchange_strong(&token->stage, &from, to);
}

static void stop_lingering(void) {
    (void)pthread_mutex_lock(&lock);
    atomic_fetch_sub(&lingering, 1);
    (void)pthread_cond_broadcast(&ended);
    (void)pthread_mutex_unlock(&lock);
}

void weir__token_redeem(void *token) {
    token_t *retained = retain(token);
    if (retained == NULL) return;
    if (move(retained, QUEUED, RUNNING)) {
        (void)retained->call->run(retained->call);
        if (atomic_exchange(&retained->stage, ENDED) == LINGERING) stop_lingering();
        (void)weir__slot_invalidate(&retained->slot);
    }
    weir__slot_release(&retained->slot);
}

typedef struct {
    const weir_backend_stream_t *stream;
    bool found;
} search_t;

static bool matches(const search_t *search, const token_t *token) {
    return search->stream == NULL || search->stream->native == token->native;
}

/* False if its call has begun. */
static bool cancel(token_t *token) {
    if (move(token, QUEUED, ENDED)) {
        (void)weir__slot_invalidate(&token->slot);
        return true;
    }
    atomic_fetch_add(&lingering, 1);
    if (!move(token, RUNNING, LINGERING)) atomic_fetch_sub(&lingering, 1);
    return false;
}

bool weir__token_return(void *token) {
    token_t *retained = retain(token);
    if (retained == NULL) return false;
    bool unused = cancel(retained);
    (void)pthread_mutex_lock(&lock);
    while (atomic_load(&retained->stage) == LINGERING) (void)pthread_cond_wait(&ended, &lock);
    (void)pthread_mutex_unlock(&lock);
    weir__slot_release(&retained->slot);
    return unused;
}

static void find_any(void *token, void *found) {
    (void)token;
    *(bool *)found = true;
}

bool weir__tokens_pending(const void *device) {
    bool found = false;
    weir__table_visit(&tokens, device, find_any, &found);
    return found;
}

static void void_token(void *token, void *search) {
    if (matches(search, token)) (void)cancel(token);
}

void weir__tokens_void(const void *device, const weir_backend_stream_t *stream) {
    weir__table_visit(&tokens, device, void_token, &(search_t){stream, false});
}

static void find_lingering(void *object, void *arg) {
    token_t *token = object;
    search_t *search = arg;
    if (matches(search, token) && atomic_load(&token->stage) == LINGERING) search->found = true;
}

bool weir__tokens_linger(const void *device, const weir_backend_stream_t *stream) {
    search_t search = {stream, false};
    if (atomic_load(&lingering) > 0) weir__table_visit(&tokens, device, find_lingering, &search);
    return search.found;
}

void weir__tokens_await(const void *device, const weir_backend_stream_t *stream) {
    weir__tokens_void(device, stream);
    (void)pthread_mutex_lock(&lock);
    while (weir__tokens_linger(device, stream)) (void)pthread_cond_wait(&ended, &lock);
    (void)pthread_mutex_unlock(&lock);
}
