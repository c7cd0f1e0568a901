// Allocators without a cache. A tensor that dies hands its memory to Weir, with the streams that may still use it.
#include <algorithm>
#include <mutex>
#include <vector>

#include "adapter.h"

namespace weir_torch {
namespace {

struct Block {
    weir_device_t device{};
    void *memory = nullptr;
    std::mutex lock; // guards the streams
    std::vector<weir_stream_t> streams;
};

// In a forked child the call is refused, which is right: the memory is the parent's.
void free_block(void *context) {
    const std::unique_ptr<Block> block(static_cast<Block *>(context));
    weir_memory_free_after(block->device, block->memory, block->streams.data(), block->streams.size());
}

struct Allocator final : c10::Allocator {
    explicit Allocator(weir_memory_t of_kind) : kind(of_kind) {
    }

    c10::DataPtr allocate(size_t size) override {
        const c10::DeviceIndex index = current_index();
        auto block = std::make_unique<Block>();
        block->device = device_at(index);
        if (kind == WEIR_MEMORY_DEVICE) block->streams.push_back(current_stream(index));
        check(weir_memory_alloc(block->device, kind, size, &block->memory));
        void *const memory = block->memory;
        return {memory, block.release(), free_block,
                kind == WEIR_MEMORY_DEVICE ? c10::Device(device_type, index) : c10::kCPU};
    }

    void copy_data(void *dst, const void *src, size_t size) const override {
        if (kind != WEIR_MEMORY_DEVICE) return default_copy_data(dst, src, size);
        check(weir_stream_copy(current_stream(-1), dst, src, size, WEIR_COPY_ON_DEVICE));
    }

  private:
    weir_memory_t kind;
};

} // namespace

c10::Allocator *device_allocator() {
    static auto *const allocator = new Allocator(WEIR_MEMORY_DEVICE);
    return allocator;
}

c10::Allocator *pinned_allocator() {
    static auto *const allocator = new Allocator(WEIR_MEMORY_PINNED_HOST);
    return allocator;
}

bool is_pinned(const void *address) {
    weir_allocation_info_t found{};
    found.struct_size = sizeof found;
    return weir_memory_find(runtime(), address, &found) == WEIR_OK && found.size > 0 &&
           found.kind == WEIR_MEMORY_PINNED_HOST;
}

bool note_use(const c10::DataPtr &memory, weir_stream_t stream) {
    auto *const block = memory.cast_context<Block>(free_block);
    if (block == nullptr) return false;
    const std::scoped_lock locked(block->lock);
    const bool known = std::any_of(block->streams.begin(), block->streams.end(),
                                   [&](weir_stream_t used) { return used.id == stream.id; });
    if (!known) block->streams.push_back(stream);
    return true;
}

} // namespace weir_torch
