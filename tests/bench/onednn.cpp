// oneDNN's reorder between NCHW and nChw16c, as a module that the benchmark loads if it has been built.
#include <dlfcn.h>
#include <dnnl.hpp>

// Converts on one thread. oneDNN caches the primitive, so only the first call compiles it.
extern "C" void onednn_reorder(const int64_t shape[4], size_t element_size, bool packing, void *plain, void *storage) {
    using dnnl::memory;
    if (void *limit = dlsym(RTLD_DEFAULT, "omp_set_num_threads")) reinterpret_cast<void (*)(int)>(limit)(1);
    static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    static dnnl::stream stream(engine);
    const memory::dims dims(shape, shape + 4);
    const auto type = element_size == 2 ? memory::data_type::bf16 : memory::data_type::f32;
    memory in_plain({dims, type, memory::format_tag::nchw}, engine, plain);
    memory in_storage({dims, type, memory::format_tag::nChw16c}, engine, storage);
    memory &from = packing ? in_plain : in_storage;
    memory &to = packing ? in_storage : in_plain;
    dnnl::reorder(from, to).execute(stream, from, to);
    stream.wait();
}
