/* For data that passes between cores. */
#ifndef WEIR_BASE_CACHE_H
#define WEIR_BASE_CACHE_H

enum { WEIR__CACHE_LINE = 64 };

/* On x86 the builtin asks only to read, unless the whole build targets newer processors; older ones ignore this. */
static inline void weir__prefetch_for_writing(const void *address) {
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#endif
