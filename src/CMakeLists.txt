include(CheckCCompilerFlag)
include(CheckIPOSupported)
include(CMakePackageConfigHelpers)

set(weir_sources
  base/arguments.c
  base/callback.c
  base/descriptors.c
  base/error.c
  base/exit.c
  base/handle.c
  base/heap.c
  base/interrupt.c
  base/library.c
  base/log.c
  base/options.c
  base/paths.c
  base/ranges.c
  base/rank.c
  base/rundown.c
  base/status.c
  base/text.c
  base/thread.c
  base/waiting.c
  base/workers.c
  core/driver/driver.c
  core/driver/event.c
  core/driver/offload.c
  core/driver/open.c
  core/driver/selection.c
  core/timeline/accesses.c
  core/timeline/capture.c
  core/timeline/dropped.c
  core/timeline/fault.c
  core/timeline/history.c
  core/timeline/observer.c
  core/timeline/operation.c
  core/timeline/progress.c
  core/timeline/state.c
  core/timeline/timeline.c
  core/timeline/timepoint.c
  core/wait/duties.c
  core/wait/flush.c
  core/wait/poll.c
  core/wait/sleeper.c
  core/wait/wait.c
  core/wait/waiter.c
  core/stream/admission.c
  core/stream/capture.c
  core/stream/graphs.c
  core/stream/import.c
  core/stream/recording.c
  core/stream/stream.c
  core/stream/submit.c
  core/stream/watch.c
  core/stream/work.c
  core/memory/allocation.c
  core/memory/await.c
  core/memory/batch.c
  core/memory/blocks.c
  core/memory/check.c
  core/memory/convert.c
  core/memory/deferred.c
  core/memory/fill.c
  core/memory/memory.c
  core/memory/peer.c
  core/memory/registration.c
  core/memory/sources.c
  core/memory/staging.c
  core/memory/steps.c
  core/recovery/recovery.c
  core/recovery/stages.c
  core/pool/imports.c
  core/pool/pool.c
  core/pool/slots.c
  core/api/close.c
  core/api/copy.c
  core/api/current.c
  core/api/device.c
  core/api/event.c
  core/api/graph.c
  core/api/hold.c
  core/api/lease.c
  core/api/memory.c
  core/api/notifier.c
  core/api/open.c
  core/api/pool.c
  core/api/recovery.c
  core/api/runtime.c
  core/api/stream.c
  core/api/watch.c
  backends/builtin.c
  backends/tokens.c
  backends/vendor.c
  backends/acl/calls.c
  backends/acl/collect.c
  backends/acl/device.c
  backends/acl/errors.c
  backends/acl/event.c
  backends/acl/failures.c
  backends/acl/graph.c
  backends/acl/memory.c
  backends/acl/progress.c
  backends/acl/relay.c
  backends/acl/reports.c
  backends/acl/stream.c
  backends/acl/table.c
  backends/acl/trust.c
  backends/cuda/graph.c
  backends/cuda/memory.c
  backends/cuda/session.c
  backends/cuda/table.c
  backends/opencl/calls.c
  backends/opencl/context.c
  backends/opencl/ledger.c
  backends/opencl/session.c
  backends/opencl/table.c
  backends/sim/capture.c
  backends/sim/machine.c
  backends/sim/memory.c
  backends/sim/scheduler.c
  backends/sim/session.c
  backends/sim/signal.c
  backends/sim/stream.c
  backends/sim/table.c
  backends/xpu/errors.c
  backends/xpu/table.c
  observe/checker.c
  observe/clocks.c
  observe/conflicts.c
  observe/observers.c
  observe/past_leases.c
  observe/shadow.c
  observe/slices.c
  observe/trace_events.c
  observe/trace_file.c
  observe/tracer.c
  sim/controls.c
  tensor/converters.c
  tensor/kernels.c
  tensor/kernels_avx2.c
  tensor/kernels_neon.c
  tensor/layouts.c
  tensor/tiles.c
  tensor/transfer.c
  uv/attachment.c)

if(WEIR_STATIC OR (weir_top_level AND NOT BUILD_SHARED_LIBS))
  set(weir_linkage STATIC)
  set(weir_pc_static_libraries "-luv -pthread -ldl")
else()
  set(weir_linkage SHARED)
  set(weir_pc_static_libraries "")
endif()

function(weir_set_up_library target)
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                             POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  if(weir_linkage STREQUAL SHARED)
    set(exports ${PROJECT_SOURCE_DIR}/src/package/${target}.map)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
    # nodelete: threads that exit after a dlclose still run Weir's destructor, and unloading libuv can harm a host's copy.
    # symbolic: its calls to itself must not go to another copy in the process.
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
  else()
    target_compile_definitions(${target} PRIVATE WEIR_BUILDING_STATIC)
  endif()
  if(WEIR_INSTALL)
    install(TARGETS ${target} EXPORT weir-targets)
  endif()
endfunction()

add_library(weir ${weir_linkage} ${weir_sources})
add_library(weir::weir ALIAS weir)
target_include_directories(weir PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
                                PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weir PRIVATE weir::libuv Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(weir PRIVATE -fno-plt)
check_c_compiler_flag("-Werror -mprfchw" weir_has_prefetchw) # every x86-64 processor either has it or passes over it
target_compile_options(weir PRIVATE $<$<BOOL:${weir_has_prefetchw}>:-mprfchw>)
weir_set_up_library(weir)

# The hot paths cross many small files. A static library goes without, so that any compiler can link it.
if(weir_linkage STREQUAL SHARED AND NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  check_ipo_supported(RESULT weir_has_ipo LANGUAGES C)
  set_target_properties(weir PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${weir_has_ipo}
                                        INTERPROCEDURAL_OPTIMIZATION_RELWITHDEBINFO ${weir_has_ipo})
endif()

# The same code again, so that the unit tests can reach what libweir hides and wrap what it calls. That needs objects
# without link-time optimisation.
if(weir_top_level AND BUILD_TESTING)
  if(weir_has_ipo)
    add_library(weir_objects OBJECT ${weir_sources})
  else()
    add_library(weir_objects STATIC $<TARGET_OBJECTS:weir>)
    set_target_properties(weir_objects PROPERTIES LINKER_LANGUAGE C)
  endif()
  target_include_directories(weir_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(weir_objects PUBLIC weir::libuv Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(weir_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

# A shared library hides its inner functions, so those who need them get a copy. The linter has seen them in the original.
function(weir_add_copy target)
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PUBLIC weir weir::libuv Threads::Threads)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
endfunction()
weir_add_copy(weir_base_copy base/arguments.c base/callback.c base/error.c base/descriptors.c base/exit.c base/handle.c base/paths.c
              base/text.c base/thread.c base/waiting.c)

# A library on top of the public headers.
function(weir_add_on name)
  add_library(weir_${name} ${weir_linkage} ${ARGN})
  add_library(weir::${name} ALIAS weir_${name})
  target_include_directories(weir_${name} PRIVATE ..)
  target_compile_options(weir_${name} PRIVATE -fno-plt)
  target_link_libraries(weir_${name} PUBLIC weir PRIVATE weir::libuv Threads::Threads)
  set_target_properties(weir_${name} PROPERTIES OUTPUT_NAME weir-${name} EXPORT_NAME ${name} INSTALL_RPATH $ORIGIN
                                                LIBRARY_OUTPUT_DIRECTORY .. ARCHIVE_OUTPUT_DIRECTORY ..)
  weir_set_up_library(weir_${name})
  if(weir_linkage STREQUAL SHARED)
    target_link_libraries(weir_${name} PRIVATE weir_base_copy)
  endif()
endfunction()

add_subdirectory(allocator)
if(WEIR_MONITOR)
  add_subdirectory(monitor)
endif()
if(WEIR_INSTALL)
  include(package/install.cmake)
endif()
