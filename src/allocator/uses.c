/* Who may use a block beside its own stream: other streams, and graphs. */
#include "allocator/cache.h"

bool weir__block_reserve_uses(weir__block_t *block, size_t room) {
    if (room <= block->use_room) return true;
    weir_stream_t *grown = realloc(block->uses, room * sizeof *grown);
    if (grown == NULL) return false;
    block->uses = grown;
    block->use_room = (uint32_t)room;
    return true;
}

bool weir__block_add_use(weir__block_t *block, weir_stream_t stream) {
    bool known = stream.id == block->pool->stream;
    for (size_t i = 0; i < block->use_count; i++) known = known || block->uses[i].id == stream.id;
    if (known) return true;
    if (block->use_count == block->use_room && !weir__block_reserve_uses(block, 2 * (size_t)block->use_room + 2))
        return false;
    block->uses[block->use_count++] = stream;
    return true;
}

void weir__block_forget_uses(weir__block_t *block) {
    free(block->uses);
    block->uses = NULL;
    block->use_count = block->use_room = 0;
    block->compacted = false;
}

void weir__block_remove_use(weir__block_t *block, weir_stream_t stream) {
    for (size_t i = 0; i < block->use_count; i++) {
        if (block->uses[i].id == stream.id) block->uses[i] = block->uses[--block->use_count];
    }
    if (block->use_count == 0) weir__block_forget_uses(block);
}

bool weir__block_is_owned_by(const weir__block_t *block, uint64_t graph) {
    const weir__owner_t *owner = block->earlier;
    while (owner != NULL && owner->graph != graph) owner = owner->next;
    return block->graph == graph || owner != NULL;
}

bool weir__block_add_owner(weir__block_t *block, uint64_t graph) {
    if (weir__block_is_owned_by(block, graph)) return true;
    if (block->graph != 0) {
        weir__owner_t *owner = malloc(sizeof *owner);
        if (owner == NULL) return false;
        *owner = (weir__owner_t){block->earlier, block->graph};
        block->earlier = owner;
    }
    block->graph = graph;
    return true;
}

void weir__block_remove_owner(weir__block_t *block, uint64_t graph) {
    weir__owner_t **link = &block->earlier;
    while (*link != NULL && block->graph != graph && (*link)->graph != graph) link = &(*link)->next;
    weir__owner_t *owner = *link;
    if (block->graph == graph) block->graph = owner != NULL ? owner->graph : 0;
    if (owner != NULL) *link = owner->next;
    free(owner);
}
