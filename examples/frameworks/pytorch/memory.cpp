// Device memory comes from Weir's caching allocator. Pinned memory has no cache, and is freed behind its streams.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "adapter.h"

namespace weir_torch {
namespace {

// In a forked child both frees are refused, which is right: the memory is the parent's.
struct DeviceBlock {
    weir_allocator_t cache{};
    void *memory = nullptr;

    static void free(void *context) {
        const std::unique_ptr<DeviceBlock> block(static_cast<DeviceBlock *>(context));
        weir_allocator_free(block->cache, block->memory);
    }
};

struct PinnedBlock {
    weir_device_t device{};
    void *memory = nullptr;
    std::mutex lock; // guards the streams
    std::vector<weir_stream_t> streams;

    void add(weir::stream_ref stream) {
        const std::scoped_lock locked(lock);
        if (std::ranges::none_of(streams, [&](weir::stream_ref known) { return known == stream; }))
            streams.push_back(stream);
    }

    static void free(void *context) {
        const std::unique_ptr<PinnedBlock> block(static_cast<PinnedBlock *>(context));
        weir_memory_free_after(block->device, block->memory, block->streams.data(), block->streams.size());
    }
};

void check_allocation(weir_status_t status) {
    TORCH_CHECK_WITH(OutOfMemoryError, status != WEIR_ERROR_OUT_OF_MEMORY, weir_last_error());
    weir::check(status);
}

// Weir counts small and large blocks together, so only PyTorch's "all" is filled in.
void fill_in(c10::CachingAllocator::StatArray &out, const weir_allocator_stat_t &stat) {
    c10::CachingAllocator::Stat &all = out[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)];
    all.current = static_cast<int64_t>(stat.current);
    all.peak = static_cast<int64_t>(stat.peak);
    all.allocated = static_cast<int64_t>(stat.allocated);
    all.freed = static_cast<int64_t>(stat.freed);
}

struct DeviceAllocator final : c10::DeviceAllocator {
    c10::DataPtr allocate(size_t size) override {
        const c10::DeviceIndex index = current_index();
        auto block = std::make_unique<DeviceBlock>(DeviceBlock{cache_of(index)});
        check_allocation(weir_allocator_alloc_wait(block->cache, device_at(index).current_stream(), size,
                                                   weir::timeout(std::chrono::minutes(10)), &block->memory));
        void *const memory = block->memory;
        return {memory, block.release(), DeviceBlock::free, {device_type, index}};
    }
    void copy_data(void *dst, const void *src, size_t size) const override {
        device_at(-1).current_stream().copy(dst, src, size, WEIR_COPY_ON_DEVICE);
    }
    bool initialized() override {
        return true;
    }
    void emptyCache(c10::MempoolId_t /*pool*/) override {
        for (c10::DeviceIndex index = 0; index < device_count(); index++)
            weir::check(weir_allocator_empty_cache(cache_of(index)));
    }
    void recordStream(const c10::DataPtr &memory, c10::Stream stream) override {
        note_use(memory, stream_of(stream));
    }
    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
        auto stats = weir::sized<weir_allocator_stats_t>();
        weir::check(weir_allocator_stats(cache_of(index), &stats));
        c10::CachingDeviceAllocator::DeviceStats out;
        fill_in(out.allocation, stats.allocations);
        fill_in(out.segment, stats.segments);
        fill_in(out.requested_bytes, stats.requested_bytes);
        fill_in(out.allocated_bytes, stats.allocated_bytes);
        fill_in(out.active_bytes, stats.active_bytes);
        fill_in(out.reserved_bytes, stats.reserved_bytes);
        out.num_alloc_retries = static_cast<int64_t>(stats.retries);
        out.num_ooms = static_cast<int64_t>(stats.failures);
        out.num_device_alloc = static_cast<int64_t>(stats.segments.allocated);
        out.num_device_free = static_cast<int64_t>(stats.segments.freed);
        return out;
    }
    void resetAccumulatedStats(c10::DeviceIndex index) override {
        weir::check(weir_allocator_reset_stats(cache_of(index), WEIR_ALLOCATOR_RESET_SUMS));
    }
    void resetPeakStats(c10::DeviceIndex index) override {
        weir::check(weir_allocator_reset_stats(cache_of(index), WEIR_ALLOCATOR_RESET_PEAKS));
    }
    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
        std::pair<uint64_t, uint64_t> bytes;
        weir::check(weir_memory_info(device_at(index), &bytes.first, &bytes.second));
        return bytes;
    }
};

struct PinnedAllocator final : at::HostAllocator {
    c10::DataPtr allocate(size_t size) override {
        auto block = std::make_unique<PinnedBlock>();
        block->device = device_at(-1);
        check_allocation(weir_memory_alloc(block->device, WEIR_MEMORY_PINNED_HOST, size, &block->memory));
        void *const memory = block->memory;
        return {memory, block.release(), PinnedBlock::free, c10::kCPU};
    }
    void copy_data(void *dst, const void *src, size_t size) const override {
        default_copy_data(dst, src, size);
    }
    void empty_cache() override {
        for (c10::DeviceIndex index = 0; index < device_count(); index++)
            weir::check(weir_memory_collect(device_at(index)));
    }
    // The context may be anybody's, so `note_use` is the way in.
    bool record_event(void * /*memory*/, void * /*context*/, c10::Stream /*stream*/) override {
        return false;
    }
    at::HostStats get_stats() override {
        TORCH_CHECK_NOT_IMPLEMENTED(false, "weir keeps no statistics of pinned memory");
    }
    void reset_accumulated_stats() override {
    }
    void reset_peak_stats() override {
    }
};

} // namespace

void register_allocators() {
    static auto *const device = new DeviceAllocator;
    static auto *const pinned = new PinnedAllocator;
    c10::SetAllocator(device_type, device);
    at::setHostAllocator(device_type, pinned);
}

weir_allocator_t cache_of(c10::DeviceIndex index) {
    static const auto *const caches = [] {
        auto made = std::make_unique<std::vector<weir_allocator_t>>(device_count());
        for (c10::DeviceIndex i = 0; i < device_count(); i++)
            weir::check(weir_allocator_create(device_at(i), &(*made)[i]));
        return made.release();
    }();
    return (*caches)[device_at(index).info().index];
}

bool is_pinned(const void *address) {
    auto found = weir::sized<weir_allocation_info_t>();
    return weir_memory_find(runtime(), address, &found) == WEIR_OK && found.size > 0 &&
           found.kind == WEIR_MEMORY_PINNED_HOST;
}

bool note_use(const c10::DataPtr &memory, weir::stream_ref stream) {
    auto *const pinned = memory.cast_context<PinnedBlock>(PinnedBlock::free);
    const auto *const block = memory.cast_context<DeviceBlock>(DeviceBlock::free);
    if (pinned != nullptr) pinned->add(stream);
    if (block != nullptr && block->memory != nullptr)
        weir::check(weir_allocator_record_stream(block->cache, block->memory, stream));
    return pinned != nullptr || block != nullptr;
}

void resize_storage(const c10::Storage &storage, size_t size) {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    const c10::DeviceGuard guard(storage.device());
    c10::DataPtr memory = storage.allocator()->allocate(size);
    note_use(storage.data_ptr(), device_at(-1).current_stream());
    if (const size_t kept = std::min(size, storage.nbytes()); kept > 0)
        storage.allocator()->copy_data(memory.get(), storage.data(), kept);
    storage.set_data_ptr_noswap(std::move(memory));
    storage.set_nbytes(size);
}

} // namespace weir_torch
