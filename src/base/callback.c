#include "base/callback.h"

#include <dlfcn.h>
#include <stddef.h>
#include <unwind.h>

#include "base/cache.h"

typedef void (*rethrow_fn)(struct _Unwind_Exception *exception) __attribute__((noreturn));

_Alignas(WEIR__CACHE_LINE) _Atomic unsigned weir__caught_count;
static _Thread_local struct _Unwind_Exception *caught;
static _Thread_local struct _Unwind_Exception *aside; /* it still counts as caught */

/* The process's unwinder, which libweir need not link: only a program that has one can throw. */
static rethrow_fn find_rethrow(void) {
    static const char name[] = "_Unwind_Resume_or_Rethrow";
    void *symbol = dlsym(RTLD_DEFAULT, name);
    void *library = symbol == NULL ? dlopen("libgcc_s.so.1", RTLD_NOW) : NULL;
    return __extension__(rethrow_fn)(library != NULL ? dlsym(library, name) : symbol);
}

/* The personality routine of `call_and_catch`, as the Itanium C++ ABI defines one. It lets the search pass, so that an
 * exception which nobody will catch ends the process where it is thrown. It stops the unwinding that follows, and the
 * frame goes on behind its call. */
_Unwind_Reason_Code weir__catch(int version, _Unwind_Action actions, _Unwind_Exception_Class language,
                                struct _Unwind_Exception *exception, struct _Unwind_Context *context);
__attribute__((used)) _Unwind_Reason_Code weir__catch(int version, _Unwind_Action actions,
                                                      _Unwind_Exception_Class language,
                                                      struct _Unwind_Exception *exception,
                                                      struct _Unwind_Context *context) {
    (void)version;
    (void)language;
    (void)context;
    if ((actions & _UA_SEARCH_PHASE) != 0 || find_rethrow() == NULL) return _URC_CONTINUE_UNWIND;
    caught = exception;
    atomic_fetch_add_explicit(&weir__caught_count, 1, memory_order_relaxed);
    return _URC_INSTALL_CONTEXT;
}

/* `returns_twice` lets the unwinder jump to the return address where the processor checks the targets of jumps. */
__attribute__((returns_twice)) WEIR__OUTLINED static int call(int (*fn)(void *, void *), void *first, void *second) {
    return fn(first, second);
}

WEIR__OUTLINED static int call_and_catch(int (*fn)(void *, void *), void *first, void *second) {
    __asm__(".cfi_personality 0x1b, weir__catch"); /* a signed 4-byte offset */
    int result = call(fn, first, second);
    return weir__has_thrown() ? WEIR__THREW : result;
}

static void drop_caught(void) {
    struct _Unwind_Exception *exception = caught;
    if (exception == NULL) return;
    caught = NULL;
    atomic_fetch_sub_explicit(&weir__caught_count, 1, memory_order_relaxed);
    if (exception->exception_cleanup != NULL) exception->exception_cleanup(_URC_FOREIGN_EXCEPTION_CAUGHT, exception);
}

bool weir__exception_set_aside(void) {
    if (aside != NULL) drop_caught();
    if (aside == NULL) aside = caught;
    caught = NULL;
    return aside != NULL;
}

void weir__exception_bring_back(void) {
    if (aside == NULL) return;
    drop_caught();
    caught = aside;
    aside = NULL;
}

/* The calls that this callback makes must not throw an earlier one's exception. That one is kept; a second is not. */
WEIR__COLD static int call_after_a_throw(int (*fn)(void *, void *), void *first, void *second) {
    struct _Unwind_Exception *earlier = caught;
    caught = NULL;
    int result = call_and_catch(fn, first, second);
    drop_caught();
    caught = earlier;
    return result;
}

int weir__call(int (*fn)(void *, void *), void *first, void *second) {
    return weir__has_thrown() ? call_after_a_throw(fn, first, second) : call_and_catch(fn, first, second);
}

bool weir__has_thrown(void) {
    return !WEIR__LIKELY(atomic_load_explicit(&weir__caught_count, memory_order_relaxed) == 0) && caught != NULL;
}

void weir__rethrow_caught(void) {
    struct _Unwind_Exception *exception = caught;
    if (exception == NULL) return;
    caught = NULL;
    atomic_fetch_sub_explicit(&weir__caught_count, 1, memory_order_relaxed);
    find_rethrow()(exception);
}
