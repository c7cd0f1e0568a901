/* The engine's memory: host blocks that know what they stand for. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { ALIGNMENT = 64, PAGE = 4096, HUGE_COPY = 64 << 20 };

typedef struct block {
    struct block *next;
    void *allocation;
    char *start;
    size_t size;
    fake_place_t place;
    int device;
} block_t;

static block_t *blocks;

static bool holds(const block_t *block, const void *address) {
    return (uintptr_t)address - (uintptr_t)block->start < block->size;
}

void *fake_allocate(fake_place_t place, size_t size, size_t misalignment) {
    weir_sim_stats_t *stats = &fake_device()->stats;
    FAKE_REQUIRE(size > 0);
    if (size > FAKE_MEMORY - stats->live_bytes) return NULL;
    block_t *block = malloc(sizeof *block);
    void *allocation = NULL;
    FAKE_REQUIRE(block != NULL && posix_memalign(&allocation, ALIGNMENT, size + misalignment) == 0);
    *block = (block_t){blocks, allocation, (char *)allocation + misalignment, size, place, fake_bound_device()};
    blocks = block;
    stats->live_bytes += size;
    return block->start;
}

static bool is_in_use(const block_t *block) {
    for (const fake_stream_t *stream = fake_streams; stream != NULL; stream = stream->next) {
        for (const fake_command_t *command = stream->head; command != NULL; command = command->next) {
            if (!command->dropped && (holds(block, command->dst) || holds(block, command->src))) return true;
        }
    }
    return false;
}

void fake_free(fake_place_t place, void *pointer) {
    block_t **link = &blocks;
    while (*link != NULL && (*link)->start != pointer) link = &(*link)->next;
    block_t *block = *link;
    FAKE_REQUIRE(block != NULL && block->place == place && block->device == fake_bound_device());
    FAKE_REQUIRE(!is_in_use(block));
    *link = block->next;
    fake_device()->stats.live_bytes -= block->size;
    free(block->allocation);
    free(block);
}

fake_place_t fake_locate(const void *address, size_t size) {
    FAKE_REQUIRE(address != NULL && size > 0);
    const block_t *block = blocks;
    while (block != NULL && !holds(block, address)) block = block->next;
    if (block == NULL) return FAKE_PAGEABLE;
    FAKE_REQUIRE(holds(block, (const char *)address + size - 1));
    FAKE_REQUIRE(block->place == FAKE_PINNED || block->device == fake_bound_device());
    return block->place;
}

void fake_copy(void *dst, const void *src, size_t size) {
    memcpy(dst, src, size > HUGE_COPY ? PAGE : size);
    if (size > HUGE_COPY) memcpy((char *)dst + size - PAGE, (const char *)src + size - PAGE, PAGE);
}
