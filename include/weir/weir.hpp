/* Weir for C++17. It is header-only: link weir::weir as for C, and weir::allocator if you use that. The rules at the
 * top of weir.h apply, and each member blocks and fails as the C call that it names does.
 *
 * Errors.  A failure throws weir::error. Destructors do not throw.
 * Owners.  runtime, stream, event, graph and allocator own a handle, and can be moved but not copied. Each derives from
 *          a `_ref` type that owns nothing, which is the one to pass around. A temporary owner does not convert to one.
 * C calls. Every type converts to its C handle, so the rest of the C API is `weir::check(weir_call(object, ...))`. */
#ifndef WEIR_WEIR_HPP
#define WEIR_WEIR_HPP

#include <weir/allocator.h>
#include <weir/observe.h>
#include <weir/weir.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace weir {

/* A call's failure. what() is the status's name, and then the message. */
class error : public std::runtime_error {
  public:
    /* Takes the message and the vendor's code from this thread's last error. */
    explicit error(weir_status_t status)
        : std::runtime_error(std::string(weir_status_name(status)) + ": " + weir_last_error()), status_(status),
          vendor_code_(weir_last_vendor_code()) {
    }
    /* weir_last_error() */
    const char *message() const noexcept {
        return what() + std::char_traits<char>::length(weir_status_name(status_)) + 2;
    }
    /* What the C call returned. */
    weir_status_t status() const noexcept {
        return status_;
    }
    /* weir_last_vendor_code() */
    int vendor_code() const noexcept {
        return vendor_code_;
    }

  private:
    weir_status_t status_;
    int vendor_code_;
};

/* Gives true for WEIR_OK and false for WEIR_NOT_READY, and throws any other status. */
inline bool check(weir_status_t status) {
    if (status != WEIR_OK && status != WEIR_NOT_READY) throw error(status);
    return status == WEIR_OK;
}

/* How long a call may wait. */
class timeout {
  public:
    /* For ever. */
    constexpr timeout() = default;
    /* Any std::chrono duration. A negative one does not wait, and one of centuries waits for ever. */
    template <typename Rep, typename Period>
    constexpr timeout(std::chrono::duration<Rep, Period> duration) : ns_(clamp(duration)) {
    }
    /* The nanoseconds that a C call takes. */
    constexpr operator uint64_t() const noexcept {
        return ns_;
    }

  private:
    static constexpr uint64_t clamp(std::chrono::duration<long double, std::nano> ns) {
        return ns.count() >= 9e18L ? WEIR_FOREVER : ns.count() > 0 ? static_cast<uint64_t>(ns.count()) : 0;
    }
    uint64_t ns_ = WEIR_FOREVER;
};

/* A zeroed struct of the C API, with its struct_size set. */
template <typename Struct> constexpr Struct sized() noexcept {
    Struct result{};
    result.struct_size = sizeof result;
    return result;
}

template <typename Ref, auto end> class owner;

/* What the `_ref` types share. */
template <typename Handle> class handle {
  public:
    /* Refers to a C handle, or to none. */
    constexpr handle(Handle value = {}) noexcept : value_(value) {
    }
    /* The C handle's type. */
    using c_type = Handle;
    /* Keep the owner in a variable, or detach it. */
    template <typename Ref, auto end> handle(const owner<Ref, end> &&) = delete;
    /* The C handle. */
    constexpr operator Handle() const noexcept {
        return value_;
    }
    /* Its id, which is 0 for none. */
    constexpr uint64_t id() const noexcept {
        return value_.id;
    }
    /* Whether both refer to the same object. */
    constexpr bool operator==(const handle &other) const noexcept {
        return id() == other.id();
    }
    /* The opposite. */
    constexpr bool operator!=(const handle &other) const noexcept {
        return id() != other.id();
    }

  private:
    Handle value_;
};

/* Owns what a `Ref` refers to, and calls `end` on it when it is destroyed or assigned to. */
template <typename Ref, auto end> class owner : public Ref {
  public:
    /* Owns nothing. */
    owner() = default;
    /* Takes over the object. */
    explicit owner(Ref object) noexcept : Ref(object) {
    }
    /* Leaves `other` empty. */
    owner(owner &&other) noexcept : Ref(other.detach()) {
    }
    /* Ends its own object, and leaves `other` empty. */
    owner &operator=(owner &&other) noexcept {
        const owner before(std::exchange<Ref>(*this, other.detach()));
        return *this;
    }
    ~owner() {
        if (this->id() != 0) (void)end(*this);
    }
    /* The C handle. */
    operator typename Ref::c_type() const &noexcept {
        return {this->id()};
    }
    /* Not of a temporary. */
    operator typename Ref::c_type() const && = delete;
    /* Gives up the object without ending it. */
    Ref detach() noexcept {
        return std::exchange<Ref>(*this, Ref{});
    }
};

namespace detail {

/* Makes a C call whose last parameter is its output. */
template <typename Out, typename Call, typename... Arguments> Out get(Call call, Arguments... arguments) {
    Out out{};
    check(call(arguments..., &out));
    return out;
}

template <typename Info, typename Handle> Info info(weir_status_t (*call)(Handle, Info *), Handle object) {
    auto out = sized<Info>();
    check(call(object, &out));
    return out;
}

/* A function may return a code or nothing. */
template <typename Function, typename... Arguments> int code_of(Function &function, Arguments... arguments) {
    using result = std::invoke_result_t<Function &, Arguments...>;
    static_assert(!std::is_same_v<result, bool>, "return nothing, or a code that is 0 for success");
    if constexpr (std::is_void_v<result>) {
        return function(arguments...), 0;
    } else {
        return static_cast<int>(function(arguments...));
    }
}

template <typename Function> int run_and_delete(void *arg) noexcept {
    int code = 0;
    try {
        code = code_of(*std::unique_ptr<Function>(static_cast<Function *>(arg)));
    } catch (const error &failure) {
        code = weir_host_error(failure.vendor_code(), failure.message());
    } catch (const std::exception &failure) {
        code = weir_host_error(-1, failure.what());
    } catch (...) {
        code = weir_host_error(-1, "it threw something that is not a std::exception");
    }
    return code;
}

inline weir_status_t close(weir_runtime_t runtime) {
    return weir_runtime_close(runtime, WEIR_MS(10000));
}

struct memory_users {
    weir_device_t device;
    std::vector<weir_stream_t> streams;
};

inline weir_status_t free_after(const memory_users &users, void *start) {
    return weir_memory_free_after(users.device, start, users.streams.data(), users.streams.size());
}

} // namespace detail

/* The accesses of one call: a braced list, or any contiguous range of weir_access_t. It copies nothing. */
class access_list {
  public:
    /* None. */
    access_list() = default;
    /* Those of a list, which lives until the end of the call. */
    access_list(std::initializer_list<weir_access_t> list) noexcept : access_list(std::data(list), list.size(), 0) {
    }
    /* Those of a vector, an array, a span or their like. */
    template <typename Range, typename = std::enable_if_t<std::is_convertible_v<
                                  decltype(std::data(std::declval<const Range &>())), const weir_access_t *>>>
    access_list(const Range &range) noexcept : access_list(std::data(range), std::size(range), 0) {
    }
    /* Work with these accesses and that name. */
    weir_work_t describe(const char *name) const noexcept {
        return {sizeof(weir_work_t), name, first_, count_, nullptr};
    }

  private:
    explicit access_list(const weir_access_t *first, size_t count, int /*unlike a braced access*/) noexcept
        : first_(first), count_(count) {
    }
    const weir_access_t *first_ = nullptr;
    size_t count_ = 0;
};

/* The access of work that reads a contiguous range, such as a vector, a span or a weir::memory. */
template <typename Range> weir_access_t reads(const Range &range) noexcept {
    return {std::data(range), std::size(range) * sizeof *std::data(range), WEIR_ACCESS_READ};
}

/* Likewise, of work that writes it. */
template <typename Range> weir_access_t writes(const Range &range) noexcept {
    return {std::data(range), reads(range).size, WEIR_ACCESS_WRITE};
}

/* Owns bytes from a `Source`, and gives them to `end` when it is destroyed or assigned to. */
template <typename Source, auto end> class bytes {
  public:
    /* Owns nothing. */
    bytes() = default;
    /* Takes them over. */
    bytes(Source source, void *start, size_t size) noexcept : source_(std::move(source)), start_(start), size_(size) {
    }
    /* Leaves `other` empty. */
    bytes(bytes &&other) noexcept
        : source_(std::move(other.source_)), start_(std::exchange(other.start_, nullptr)),
          size_(std::exchange(other.size_, 0)) {
    }
    /* Ends its own, and leaves `other` empty. */
    bytes &operator=(bytes &&other) noexcept {
        bytes before(std::move(other));
        std::swap(source_, before.source_);
        std::swap(start_, before.start_);
        std::swap(size_, before.size_);
        return *this;
    }
    ~bytes() {
        if (start_ != nullptr) (void)end(source_, start_);
    }
    /* The first byte. */
    std::byte *data() const noexcept {
        return static_cast<std::byte *>(start_);
    }
    /* How many were asked for. */
    size_t size() const noexcept {
        return size_;
    }
    /* Gives them up without freeing them. */
    void *detach() noexcept {
        size_ = 0;
        return std::exchange(start_, nullptr);
    }

  private:
    Source source_{};
    void *start_ = nullptr;
    size_t size_ = 0;
};

/* Memory from the driver. Its free waits, as weir_memory_free_after does, for the streams that it was allocated for. If
 * one of them is capturing, it waits for that graph too: for a framework's, until the close. */
using memory = bytes<detail::memory_users, detail::free_after>;

/* A block of a caching allocator. In a capture, it can be freed only inside a bracket. */
using block = bytes<weir_allocator_t, weir_allocator_free>;

/* An event. */
class event_ref : public handle<weir_event_t> {
  public:
    using handle::handle;
    /* Not from a temporary owner. */
    template <auto end> event_ref &operator=(const owner<event_ref, end> &&) = delete;
    /* weir_event_record */
    void record(weir_stream_t stream) const {
        check(weir_event_record(*this, stream));
    }
    /* weir_event_query: whether its work is done. */
    bool query() const {
        return check(weir_event_query(*this));
    }
    /* weir_event_synchronize */
    void synchronize(timeout limit = {}) const {
        check(weir_event_synchronize(*this, limit));
    }
    /* weir_event_native */
    void *native() const {
        return detail::get<void *>(weir_event_native, *this);
    }
    /* weir_event_elapsed, from this event to `end`. It throws WEIR_NOT_READY too. */
    std::chrono::nanoseconds elapsed(event_ref end) const {
        int64_t ns = 0;
        if (check(weir_event_elapsed(*this, end, &ns))) return std::chrono::nanoseconds(ns);
        weir_set_last_error("weir_event_elapsed: both events must be done; synchronize them first", 0);
        throw error(WEIR_NOT_READY);
    }
};

/* Destroys its event. */
using event = owner<event_ref, weir_event_destroy>;

/* A captured graph. */
class graph_ref : public handle<weir_graph_t> {
  public:
    using handle::handle;
    /* Not from a temporary owner. */
    template <auto end> graph_ref &operator=(const owner<graph_ref, end> &&) = delete;
    /* weir_graph_launch */
    void launch(weir_stream_t stream, const char *name = nullptr, access_list accesses = {}) const {
        const weir_work_t work = accesses.describe(name);
        check(weir_graph_launch(*this, stream, &work));
    }
};

/* Destroys its graph. */
using graph = owner<graph_ref, weir_graph_destroy>;

/* A stream. */
class stream_ref : public handle<weir_stream_t> {
  public:
    using handle::handle;
    /* Not from a temporary owner. */
    template <auto end> stream_ref &operator=(const owner<stream_ref, end> &&) = delete;

    /* weir_stream_launch of a copy of `function`, which may be move-only and is destroyed once it has run or has been
     * dropped. It takes no argument, and returns nothing or a code. An exception faults the stream with its message. */
    template <typename Function>
    void launch(Function &&function, const char *name = nullptr, access_list accesses = {}) const {
        using Stored = std::decay_t<Function>;
        auto stored = std::make_unique<Stored>(std::forward<Function>(function));
        weir_work_t work = accesses.describe(name);
        work.dropped = [](void *arg) { delete static_cast<Stored *>(arg); };
        Stored *const given = stored.release(); /* it may be gone before the call is over */
        const weir_status_t status = weir_stream_launch(*this, detail::run_and_delete<Stored>, given, &work);
        if (status != WEIR_OK) stored.reset(given);
        check(status);
    }
    /* weir_stream_submit. `function` takes the native stream, and returns nothing or the vendor's code. An exception
     * reaches the caller as it is. */
    template <typename Function>
    void submit(Function function, const char *name = nullptr, access_list accesses = {}) const {
        const weir_work_t work = accesses.describe(name);
        const auto run = [](void *native, void *arg) { return detail::code_of(*static_cast<Function *>(arg), native); };
        check(weir_stream_submit(*this, run, &function, &work));
    }
    /* weir_stream_copy */
    void copy(void *dst, const void *src, size_t size, weir_copy_t direction) const {
        check(weir_stream_copy(*this, dst, src, size, direction));
    }
    /* weir_stream_fill */
    void fill(void *dst, uint8_t value, size_t size) const {
        check(weir_stream_fill(*this, dst, value, size));
    }
    /* weir_stream_wait_event */
    void wait(event_ref other) const {
        check(weir_stream_wait_event(*this, other));
    }
    /* weir_stream_wait_stream */
    void wait(stream_ref other) const {
        check(weir_stream_wait_stream(*this, other));
    }
    /* weir_stream_wait_native */
    void wait_native(void *native_event) const {
        check(weir_stream_wait_native(*this, native_event));
    }
    /* weir_stream_query: whether all its work is done. */
    bool query() const {
        return check(weir_stream_query(*this));
    }
    /* weir_stream_synchronize */
    void synchronize(timeout limit = {}) const {
        check(weir_stream_synchronize(*this, limit));
    }
    /* weir_stream_abort */
    void abort() const {
        check(weir_stream_abort(*this));
    }
    /* weir_stream_recover, with WEIR_RECOVER_ flags. */
    void recover(timeout limit = {}, uint64_t flags = 0) const {
        const weir_recover_options_t options{sizeof options, nullptr, nullptr, flags};
        check(weir_stream_recover(*this, &options, limit));
    }
    /* weir_stream_native */
    void *native() const {
        return detail::get<void *>(weir_stream_native, *this);
    }
    /* weir_stream_info */
    weir_stream_info_t info() const {
        return detail::info<weir_stream_info_t, weir_stream_t>(weir_stream_info, *this);
    }
    /* weir_stream_is_capturing */
    bool is_capturing() const {
        return detail::get<bool>(weir_stream_is_capturing, *this);
    }
    /* weir_capture_begin */
    void begin_capture() const {
        check(weir_capture_begin(*this, 0));
    }
    /* weir_capture_end */
    graph end_capture() const {
        return graph(detail::get<weir_graph_t>(weir_capture_end, *this));
    }
};

/* Releases its lease or import. */
using stream = owner<stream_ref, weir_stream_release>;

/* Makes a stream current on this thread, until the end of the scope. */
class stream_guard {
  public:
    /* weir_guard_enter */
    explicit stream_guard(stream_ref current) {
        check(weir_guard_enter(&guard_, current));
    }
    stream_guard(const stream_guard &) = delete;
    stream_guard &operator=(const stream_guard &) = delete;
    ~stream_guard() {
        (void)weir_guard_exit(&guard_);
    }

  private:
    weir_guard_t guard_{};
};

/* A caching allocator. */
class allocator_ref : public handle<weir_allocator_t> {
  public:
    using handle::handle;
    /* Not from a temporary owner. */
    template <auto end> allocator_ref &operator=(const owner<allocator_ref, end> &&) = delete;
    /* weir_allocator_alloc_wait. By default it does not wait. */
    block allocate(stream_ref user, size_t size, timeout limit = std::chrono::seconds(0)) const {
        return {*this, detail::get<void *>(weir_allocator_alloc_wait, *this, user, size, limit), size};
    }
    /* weir_allocator_record_stream */
    void record_stream(const block &used, stream_ref user) const {
        check(weir_allocator_record_stream(*this, used.data(), user));
    }
    /* weir_allocator_erase_stream */
    void erase_stream(const block &used, stream_ref user) const {
        check(weir_allocator_erase_stream(*this, used.data(), user));
    }
    /* weir_allocator_begin_graph */
    void begin_graph(uint64_t pool) const {
        check(weir_allocator_begin_graph(*this, pool));
    }
    /* weir_allocator_end_graph */
    void end_graph() const {
        check(weir_allocator_end_graph(*this));
    }
    /* weir_allocator_release_graph */
    void release_graph(uint64_t pool, const std::vector<weir_stream_t> &streams) const {
        check(weir_allocator_release_graph(*this, pool, streams.data(), streams.size()));
    }
    /* weir_allocator_empty_cache */
    void empty_cache() const {
        check(weir_allocator_empty_cache(*this));
    }
    /* weir_allocator_stats */
    weir_allocator_stats_t stats() const {
        return detail::info<weir_allocator_stats_t, weir_allocator_t>(weir_allocator_stats, *this);
    }
};

/* Destroys its allocator, whose blocks go with it. */
using allocator = owner<allocator_ref, weir_allocator_destroy>;

/* A device, which belongs to its runtime. */
class device_ref : public handle<weir_device_t> {
  public:
    using handle::handle;
    /* Not from a temporary owner. */
    template <auto end> device_ref &operator=(const owner<device_ref, end> &&) = delete;
    /* weir_stream_acquire. By default it does not wait for a stream. */
    stream acquire(const char *name = nullptr, weir_priority_t priority = WEIR_PRIORITY_NORMAL,
                   timeout limit = std::chrono::seconds(0)) const {
        const weir_acquire_options_t options{sizeof options, name, priority, 0};
        return stream(detail::get<weir_stream_t>(weir_stream_acquire, *this, &options, limit));
    }
    /* A lease while the pool lasts, and weir_stream_shared after that: for a framework that cannot be refused. */
    stream acquire_or_share(const char *name = nullptr, weir_priority_t priority = WEIR_PRIORITY_NORMAL) const {
        const weir_acquire_options_t options{sizeof options, name, priority, 0};
        weir_stream_t out{};
        const weir_status_t status = weir_stream_acquire(*this, &options, 0, &out);
        check(status == WEIR_ERROR_EXHAUSTED ? weir_stream_shared(*this, priority, &out) : status);
        return stream(out);
    }
    /* weir_stream_shared */
    stream_ref shared_stream(weir_priority_t priority = WEIR_PRIORITY_NORMAL) const {
        return detail::get<weir_stream_t>(weir_stream_shared, *this, priority);
    }
    /* weir_stream_import */
    stream import_stream(void *native) const {
        return stream(detail::get<weir_stream_t>(weir_stream_import, *this, native));
    }
    /* weir_stream_import_with */
    stream import_stream(void *native, const weir_import_options_t &options) const {
        return stream(detail::get<weir_stream_t>(weir_stream_import_with, *this, native, &options));
    }
    /* weir_default_stream */
    stream_ref default_stream() const {
        return detail::get<weir_stream_t>(weir_default_stream, *this);
    }
    /* weir_current_stream */
    stream_ref current_stream() const {
        return detail::get<weir_stream_t>(weir_current_stream, *this);
    }
    /* weir_event_create */
    event create_event(uint32_t flags = 0) const {
        return event(detail::get<weir_event_t>(weir_event_create, *this, flags));
    }
    /* weir_memory_alloc, for work on those streams. */
    memory allocate(size_t size, std::vector<weir_stream_t> users, weir_memory_t kind = WEIR_MEMORY_DEVICE) const {
        return {{*this, std::move(users)}, detail::get<void *>(weir_memory_alloc, *this, kind, size), size};
    }
    /* weir_allocator_create */
    allocator create_allocator() const {
        return allocator(detail::get<weir_allocator_t>(weir_allocator_create, *this));
    }
    /* weir_device_synchronize */
    void synchronize(timeout limit = {}) const {
        check(weir_device_synchronize(*this, limit));
    }
    /* weir_device_recover, with WEIR_RECOVER_ flags. */
    void recover(timeout limit = {}, uint64_t flags = 0) const {
        const weir_recover_options_t options{sizeof options, nullptr, nullptr, flags};
        check(weir_device_recover(*this, &options, limit));
    }
    /* weir_device_info */
    weir_device_info_t info() const {
        return detail::info<weir_device_info_t, weir_device_t>(weir_device_info, *this);
    }
};

/* A runtime. */
class runtime_ref : public handle<weir_runtime_t> {
  public:
    using handle::handle;
    /* Not from a temporary owner. */
    template <auto end> runtime_ref &operator=(const owner<runtime_ref, end> &&) = delete;
    /* weir_device_count */
    int device_count() const {
        return detail::get<int>(weir_device_count, *this);
    }
    /* weir_device_get */
    device_ref device(int index) const {
        return detail::get<weir_device_t>(weir_device_get, *this, index);
    }
    /* weir_current_device */
    device_ref current_device() const {
        return detail::get<weir_device_t>(weir_current_device, *this);
    }
    /* weir_runtime_backend */
    std::string backend() const {
        return detail::get<const char *>(weir_runtime_backend, *this);
    }
    /* weir_memory_find */
    weir_allocation_info_t find(const void *address) const {
        auto found = sized<weir_allocation_info_t>();
        check(weir_memory_find(*this, address, &found));
        return found;
    }
    /* weir_runtime_close. Call it to choose the timeout, and to hear of work that had to be aborted. */
    void close(timeout limit) const {
        check(weir_runtime_close(*this, limit));
    }
};

/* Closes its runtime, and gives pending work 10 s. Detach one that must outlive static destructors. */
using runtime = owner<runtime_ref, detail::close>;

/* Makes a device current on this thread, until the end of the scope. */
class device_guard {
  public:
    /* weir_set_current_device */
    device_guard(runtime_ref owning, device_ref current, uint32_t flags = 0) : before_(owning.current_device()) {
        check(weir_set_current_device(current, flags));
    }
    device_guard(const device_guard &) = delete;
    device_guard &operator=(const device_guard &) = delete;
    /* Activates no device that was not in use. */
    ~device_guard() {
        (void)weir_set_current_device(before_, WEIR_DEVICE_LAZY);
    }

  private:
    device_ref before_;
};

/* weir_runtime_open */
inline runtime open(const weir_config_t &config) {
    return runtime(detail::get<weir_runtime_t>(weir_runtime_open, &config));
}

/* The same, from a list of backends and their options. */
inline runtime open(const char *backend = nullptr, const char *options = nullptr) {
    auto config = sized<weir_config_t>();
    config.backend = backend;
    config.options = options;
    return open(config);
}

/* Hashes a `_ref` type or an owner. */
struct hash {
    /* By its id. */
    template <typename Handle> size_t operator()(const handle<Handle> &object) const noexcept {
        return std::hash<uint64_t>{}(object.id());
    }
};

} // namespace weir

/** @cond */
template <> struct std::hash<weir::runtime_ref> : weir::hash {};
template <> struct std::hash<weir::device_ref> : weir::hash {};
template <> struct std::hash<weir::stream_ref> : weir::hash {};
template <> struct std::hash<weir::event_ref> : weir::hash {};
template <> struct std::hash<weir::graph_ref> : weir::hash {};
template <> struct std::hash<weir::allocator_ref> : weir::hash {};
template <typename Ref, auto end> struct std::hash<weir::owner<Ref, end>> : weir::hash {};
/** @endcond */
#endif
