/* A serving engine's memory: swapping scattered blocks, and the caching allocator. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/allocator.h>

#include "bench.h"

enum { BLOCKS = 2000, SLOTS = 2048 };

static size_t block_size;
static weir_copy_range_t lists[2][2][BLOCKS]; /* from pinned and from registered memory; out and in */
static weir_allocator_t allocator;

/* Each of these counts blocks, out and in. */
static void swap(size_t count, int host, bool batched) {
    for (size_t done = 0, now = 0; done < count; done += now) {
        now = count - done < BLOCKS ? count - done : BLOCKS;
        for (int in = 0; in < 2; in++) {
            const weir_copy_range_t *list = lists[host][in];
            weir_copy_t direction = in ? WEIR_COPY_TO_DEVICE : WEIR_COPY_TO_HOST;
            if (batched) must(weir_stream_copy_batch(bench.streams[0], list, now, direction));
            for (size_t i = 0; i < now && !batched; i++)
                must(weir_stream_copy(bench.streams[0], list[i].dst, list[i].src, list[i].size, direction));
        }
        if (!bench.null_driver) must(weir_stream_synchronize(bench.streams[0], WEIR_FOREVER));
    }
}

static void swap_singly(size_t count) {
    swap(count, 0, false);
}

static void swap_singly_registered(size_t count) {
    swap(count, 1, false);
}

static void swap_in_batches(size_t count) {
    swap(count, 0, true);
}

static void swap_in_batches_registered(size_t count) {
    swap(count, 1, true);
}

static void scatter(weir_copy_range_t list[2][BLOCKS], char *on_device, char *on_host) {
    for (size_t i = 0; i < BLOCKS; i++) {
        char *block = on_device + i * 613 % SLOTS * block_size;
        char *slot = on_host + i * 389 % SLOTS * block_size;
        list[0][i] = (weir_copy_range_t){slot, block, block_size};
        list[1][i] = (weir_copy_range_t){block, slot, block_size};
    }
}

static void compare_swaps(size_t kib) {
    char names[3][96];
    (void)snprintf(names[0], sizeof *names, "swap %zu KiB blocks in batches", kib);
    (void)snprintf(names[1], sizeof *names, "swap %zu KiB blocks in batches, registered", kib);
    (void)snprintf(names[2], sizeof *names, "swap %zu KiB blocks singly, registered", kib);
    if (!is_chosen(names[0]) && !is_chosen(names[1]) && !is_chosen(names[2])) return;
    void *on_device = NULL;
    void *hosts[2] = {NULL, aligned_alloc(4096, SLOTS * (block_size = kib << 10))};
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_DEVICE, SLOTS * block_size, &on_device));
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_PINNED_HOST, SLOTS * block_size, &hosts[0]));
    must(weir_memory_register(bench.device, hosts[1], SLOTS * block_size, 0));
    for (int host = 0; host < 2; host++) scatter(lists[host], on_device, hosts[host]);
    compare(names[0], swap_in_batches, "single copies", swap_singly, bench.null_driver ? 0.2 : 0);
    compare(names[1], swap_in_batches_registered, "Weir's pinned memory", swap_in_batches, 1.1);
    compare(names[2], swap_singly_registered, "Weir's pinned memory", swap_singly, 1.1);
    must(weir_stream_synchronize(bench.streams[0], WEIR_FOREVER));
    must(weir_memory_unregister(bench.device, hosts[1], WEIR_FOREVER));
    must(weir_memory_free(bench.device, hosts[0]));
    must(weir_memory_free(bench.device, on_device));
    free(hosts[1]);
}

static void allocate_and_free(size_t count) {
    for (void *pointer = NULL; count > 0; count--) {
        must(weir_allocator_alloc(allocator, bench.streams[0], 4096, &pointer));
        must(weir_allocator_free(allocator, pointer));
    }
}

static void *take(int stream, size_t size) {
    void *pointer = NULL;
    must(weir_allocator_alloc(allocator, bench.streams[stream], size, &pointer));
    return pointer;
}

/* 64 requests, each with a cache of 16 KiB a token that grows in steps of 256 tokens. A step admits at most one, whose
 * prompt the second stream uploads, and runs four layers whose activations follow the number of tokens. */
static void serve(unsigned seed, int steps) {
    struct {
        void *cache;
        size_t tokens, last;
    } requests[64] = {0};
    for (int step = 0; step < steps; step++) {
        size_t tokens = 0;
        for (size_t i = 0; i < 64; i++) {
            void *old = requests[i].cache;
            if (old == NULL && tokens < 64) {
                tokens += requests[i].tokens = 64 + (size_t)rand_r(&seed) % (256U << rand_r(&seed) % 4);
                requests[i].last = requests[i].tokens + 16 + (size_t)rand_r(&seed) % 400;
                void *prompt = take(1, requests[i].tokens * 4096);
                must(weir_allocator_record_stream(allocator, prompt, bench.streams[0]));
                must(weir_allocator_free(allocator, prompt));
            } else if (old == NULL || (++requests[i].tokens % 256 != 0 && requests[i].tokens < requests[i].last)) {
                continue;
            }
            requests[i].cache =
                requests[i].tokens < requests[i].last ? take(0, (requests[i].tokens / 256 + 1) << 22) : NULL;
            must(weir_allocator_free(allocator, old));
        }
        for (int layer = 0; layer < 4; layer++) {
            void *activations[] = {take(0, (tokens + 64) * 4096), take(0, (tokens + 64) * 12288),
                                   take(0, (tokens + 64) * 22016)};
            for (int i = 0; i < 3; i++) must(weir_allocator_free(allocator, activations[i]));
        }
    }
}

static void measure_allocator(void) {
    static const char name[] = "allocator: peak reserved over peak allocated";
    double worst = 0;
    for (unsigned seed = 1; seed <= (bench.quick ? 1U : 5U) && is_chosen(name); seed++) {
        weir_allocator_stats_t stats = {.struct_size = sizeof stats};
        must(weir_allocator_create(bench.device, &allocator));
        serve(seed, bench.quick ? 10 : 5000);
        must(weir_allocator_stats(allocator, &stats));
        must(weir_allocator_destroy(allocator));
        double ratio = (double)stats.reserved_bytes.peak / (double)stats.allocated_bytes.peak;
        if (ratio > worst) worst = ratio;
    }
    if (is_chosen(name)) add_figure(name, worst, "times", 1.25);
    must(weir_allocator_create(bench.device, &allocator));
    compare("allocator: cached alloc + free", allocate_and_free, "mutex lock + unlock", lock_mutex, 0);
    must(weir_allocator_destroy(allocator));
    must(weir_device_synchronize(bench.device, WEIR_FOREVER));
}

void measure_blocks(void) {
    compare_swaps(4);
    if (!bench.quick) compare_swaps(64);
    measure_allocator();
}
