find_path(WEIR_CMOCKA_INCLUDE_DIR cmocka.h)
find_library(WEIR_CMOCKA_LIBRARY cmocka)
if(NOT WEIR_CMOCKA_INCLUDE_DIR OR NOT WEIR_CMOCKA_LIBRARY)
  message(FATAL_ERROR "The tests need cmocka: install libcmocka-dev (apt) or libcmocka-devel (dnf), "
                      "or configure with -DBUILD_TESTING=OFF.")
endif()

set(WEIR_TEST_TIMEOUT 600 CACHE STRING "Seconds after which a test counts as hung")

set(weir_slow_tests "^(package|portable|plugin|stress\\.sweeps.*|stress\\.faults\\.(310.|910|cuda10)|conformance\\..*\\.unsteered)$")

# A machine's own cards are hidden, so that the tests give the same result everywhere. A cross build has only
# the tests that start with one of its programs, since CMake puts the emulator in front of no others.
function(weir_add_test name)
  if(CMAKE_CROSSCOMPILING AND NOT TARGET ${ARGV1})
    return()
  endif()
  set(no_cards acl.library=/none,xpu.library=/none,cuda.library=/none,opencl.library=/none)
  add_test(NAME ${name} COMMAND ${ARGN})
  math(EXPR hang_seconds "${WEIR_TEST_TIMEOUT} / 5")
  set(variables WEIR_TEST_HANG_SECONDS=${hang_seconds} WEIR_BACKEND= WEIR_OPTIONS=${no_cards} WEIR_LOG= WEIR_TRACE= PROF_CONFIG_PATH=
                TSAN_OPTIONS=suppressions='${PROJECT_SOURCE_DIR}/tests/support/foreign.races')
  set_tests_properties(${name} PROPERTIES TIMEOUT ${WEIR_TEST_TIMEOUT} SKIP_RETURN_CODE 77 ENVIRONMENT "${variables}")
  if(name MATCHES "${weir_slow_tests}")
    set_tests_properties(${name} PROPERTIES LABELS slow)
  endif()
endfunction()

add_library(rig STATIC support/driver.c support/guest.c support/holds.c support/real_faults.c support/rig.c)
target_include_directories(rig PUBLIC . support ${PROJECT_SOURCE_DIR}/include ${WEIR_CMOCKA_INCLUDE_DIR})
target_link_libraries(rig PUBLIC ${WEIR_CMOCKA_LIBRARY} weir::libuv Threads::Threads ${CMAKE_DL_LIBS})

add_executable(conformance
  conformance/arguments.c
  conformance/close.c
  conformance/cuda.c
  conformance/current.c
  conformance/devices.c
  conformance/events.c
  conformance/faults.c
  conformance/foreign_captures.c
  conformance/graphs.c
  conformance/launch_queues.c
  conformance/limits.c
  conformance/main.c
  conformance/memory.c
  conformance/native_events.c
  conformance/notifiers.c
  conformance/peers.c
  conformance/pool.c
  conformance/races.c
  conformance/recovery.c
  conformance/report.c
  conformance/stream_kinds.c
  conformance/tensors.c
  conformance/transfers.c
  conformance/work.c)
target_link_libraries(conformance PRIVATE rig weir::weir)
target_include_directories(conformance PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(conformance PROPERTIES OUTPUT_NAME weir-conformance)
weir_install_program(conformance)

weir_add_test(conformance.sim conformance sim)
weir_add_test(conformance.sim.continue conformance sim sim.failure_mode=continue)

# The core must fill each gap alone, in the company that real drivers have it in, and all at once.
foreach(features IN ITEMS
    stream_query event_query host_fn async_copy pageable_copy cross_device_wait abort event_reuse safe_events
    timing+priority+repair+memory_info+capture+host_register+peer_copy
    stream_query+event_query
    stream_query+host_fn+abort
    pageable_copy+host_fn
    all)
  weir_add_test(conformance.sim.without.${features} conformance sim sim.without=${features})
endforeach()

add_library(fake_engine OBJECT fakes/engine.c fakes/engine_capture.c fakes/engine_memory.c)
target_include_directories(fake_engine PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fake_engine PUBLIC weir::libuv Threads::Threads)
set_target_properties(fake_engine PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

# A fake has its vendor's file name, in a directory of its own. Each runs the suite.
function(weir_add_profile name backend file)
  add_library(fake_${name} MODULE fakes/${backend}.c $<$<STREQUAL:${backend},acl>:fakes/acl_streams.c>)
  target_compile_definitions(fake_${name} PRIVATE ${ARGN})
  target_link_libraries(fake_${name} PRIVATE fake_engine)
  set_target_properties(fake_${name} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file} C_VISIBILITY_PRESET hidden
                                                LIBRARY_OUTPUT_DIRECTORY fakes/${name}/lib64)
  weir_add_test(conformance.${name} conformance ${backend} ${backend}.library=$<TARGET_FILE:fake_${name}>)
  weir_add_test(stress.faults.${name} stress_faults ${backend} ${backend}.library=$<TARGET_FILE:fake_${name}>)
endfunction()

# These also run it as a card's owner would, and the backend's own tests and the demo.
function(weir_add_fake name backend file)
  weir_add_profile(${ARGV})
  set(option ${backend}.library=$<TARGET_FILE:fake_${name}>)
  weir_add_test(conformance.${name}.unsteered env WEIR_TEST_UNSTEERED=1 $<TARGET_FILE:conformance> --kernel-faults ${backend} ${option})
  if(NOT TARGET unit_${backend})
    add_executable(unit_${backend} unit/${backend}.c)
    target_link_libraries(unit_${backend} PRIVATE rig weir::weir)
  endif()
  weir_add_test(unit.${name} unit_${backend} ${option})
  if(WEIR_EXAMPLES)
    weir_add_test(example.demo.${name} env WEIR_OPTIONS=${option} sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/expect_output.sh
                  "^backend +${backend},.* fault .* they match" env WEIR_BACKEND=${backend} $<TARGET_FILE:demo>)
  endif()
endfunction()

add_executable(stress_faults stress/faults.c)
target_link_libraries(stress_faults PRIVATE rig weir::weir)

set(weir_fakes acl:cann8 acl:cann9 xpu:xre4 xpu:xre5 cuda:cuda)
weir_add_fake(cann8 acl libascendcl.so)
weir_add_fake(cann9 acl libacl_rt.so NEW)
weir_add_fake(xre4 xpu libxpurt.so.1)
weir_add_fake(xre5 xpu libxpurt.so.2 NEW)
weir_add_fake(cuda cuda libcuda.so.1)
if(NOT CMAKE_C_FLAGS MATCHES "-fsanitize") # some cases wait out the limit, which must therefore be short
  weir_add_test(conformance.cuda.making_waits.unsteered env WEIR_TEST_UNSTEERED=1 FAKE_MAKING_WAITS=1
                $<TARGET_FILE:conformance> --hang 16 cuda cuda.library=$<TARGET_FILE:fake_cuda>)
endif()
weir_add_profile(cuda10 cuda libcuda.so.1 cuGraphInstantiateWithFlags=notYet)
weir_add_profile(a3 acl libacl_rt.so NEW NEWEST CHIP="Ascend910_9391")
weir_add_profile(310b acl libacl_rt.so NEW CHIP="Ascend310B4")
weir_add_profile(310p acl libacl_rt.so NEW CHIP="Ascend310P3")
weir_add_profile(910 acl libascendcl.so CHIP="Ascend910ProB")

# For the real torch_npu and cuda.core, in `./run frameworks`.
function(weir_add_framework_fake name file)
  add_library(fake_${name} MODULE ${ARGN})
  target_compile_definitions(fake_${name} PRIVATE NEW FRAMEWORK)
  target_link_libraries(fake_${name} PRIVATE fake_engine ${CMAKE_DL_LIBS})
  target_link_options(fake_${name} PRIVATE LINKER:-soname,${file})
  set_target_properties(fake_${name} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file} C_VISIBILITY_PRESET hidden
                                                LIBRARY_OUTPUT_DIRECTORY fakes/${name}/lib64)
endfunction()
weir_add_framework_fake(torch_npu libascendcl.so fakes/acl.c fakes/acl_framework.c fakes/acl_operators.c fakes/acl_streams.c)
weir_add_framework_fake(cuda_core libcuda.so.1 fakes/cuda.c fakes/cuda_framework.c)

# These run on PoCL, whatever other OpenCL drivers the machine has.
find_package(OpenCL)
find_file(WEIR_POCL_DRIVER pocl.icd PATHS /etc/OpenCL/vendors)
function(weir_add_opencl_test name)
  if(NOT OpenCL_FOUND OR NOT WEIR_POCL_DRIVER)
    weir_add_test(${name} sh -c "echo this needs PoCL and the OpenCL headers && exit 77")
    return()
  endif()
  weir_add_test(${name} env OCL_ICD_VENDORS=${WEIR_POCL_DRIVER} "POCL_DEVICES=pthread pthread" POCL_CACHE_DIR=${PROJECT_BINARY_DIR}/pocl
                WEIR_OPTIONS= LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/pocl.leaks
                ${ARGN})
endfunction()

weir_add_opencl_test(conformance.opencl $<TARGET_FILE:conformance> --kernel-faults opencl)
weir_add_opencl_test(conformance.opencl.alone POCL_DEVICES=pthread sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/owner.sh $<TARGET_FILE:conformance>)
weir_add_opencl_test(conformance.opencl.strict $<TARGET_FILE:conformance> opencl opencl.library=$<TARGET_FILE:strict_opencl>)
weir_add_opencl_test(unit.opencl $<TARGET_FILE:unit_opencl>)
if(OpenCL_FOUND)
  add_library(strict_opencl MODULE fakes/opencl.c)
  target_link_libraries(strict_opencl PRIVATE OpenCL::OpenCL Threads::Threads ${CMAKE_DL_LIBS})
  add_executable(unit_opencl unit/opencl.c)
  target_link_libraries(unit_opencl PRIVATE rig weir::weir OpenCL::OpenCL)
  target_compile_definitions(unit_opencl PRIVATE STRICT_OPENCL="$<TARGET_FILE:strict_opencl>")
  add_dependencies(unit_opencl strict_opencl)
endif()

foreach(backend IN ITEMS cuda opencl)
  weir_add_test(declarations.${backend} sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/declarations.sh ${PROJECT_SOURCE_DIR} ${backend}
                $<TARGET_FILE:conformance>)
endforeach()

add_library(wraps OBJECT support/wraps.c)
target_link_libraries(wraps PUBLIC rig)
foreach(function IN ITEMS malloc calloc realloc reallocarray posix_memalign strdup free tsearch tfind pthread_mutex_lock pthread_mutex_trylock uv_thread_create)
  target_link_options(wraps INTERFACE LINKER:--wrap=${function})
endforeach()

# The allocator again, without link-time optimisation, so that a test can wrap its calls of libweir.
get_target_property(allocator_sources weir_allocator SOURCES)
list(TRANSFORM allocator_sources PREPEND ${PROJECT_SOURCE_DIR}/src/allocator/)
add_library(allocator_objects OBJECT ${allocator_sources})
target_link_libraries(allocator_objects PUBLIC weir_objects)
set_target_properties(allocator_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

function(weir_add_program kind name library)
  add_executable(${kind}_${name} ${kind}/${name}.c)
  target_link_libraries(${kind}_${name} PRIVATE rig ${library})
  weir_add_test(${kind}.${name} ${kind}_${name})
endfunction()

function(weir_add_on_fakes kind name)
  foreach(pair IN LISTS weir_fakes)
    string(REPLACE : ";" pair ${pair})
    list(POP_FRONT pair backend fake)
    weir_add_test(${kind}.${name}.${fake} ${kind}_${name} ${backend} ${backend}.library=$<TARGET_FILE:fake_${fake}>)
  endforeach()
endfunction()

# Runs a program again on the weakest simulator and on each fake.
function(weir_add_on_drivers kind name)
  weir_add_test(${kind}.${name}.without.all ${kind}_${name} sim sim.without=all)
  weir_add_on_fakes(${kind} ${name})
endfunction()

weir_add_program(unit allocator weir::allocator)
weir_add_program(unit checker weir::weir)
weir_add_program(unit costs "wraps;weir_objects")
weir_add_program(unit guest weir::weir)
weir_add_program(unit interleavings "wraps;allocator_objects;weir_objects")
foreach(function IN ITEMS weir__driver_exchange_import weir__graph_launch weir__transits_await weir_stream_is_capturing)
  target_link_options(unit_interleavings PRIVATE LINKER:--wrap=${function})
endforeach()
weir_add_program(unit heap weir_objects)
weir_add_program(unit history weir::weir)
weir_add_program(unit layouts weir_objects)
weir_add_program(unit loop weir::weir)
weir_add_program(unit selection weir::weir)
weir_add_program(unit simulator weir::weir)
weir_add_program(unit text weir_objects)
weir_add_program(unit waits weir::weir)
weir_add_program(stress allocator weir::allocator)
weir_add_program(stress bytes weir::weir)
weir_add_program(stress cycles "wraps;weir_objects")
weir_add_program(stress model weir::weir)
weir_add_program(stress sweeps "wraps;weir_objects")
weir_add_program(stress threads weir::weir)

foreach(name IN ITEMS cpp_layer exceptions)
  if(CMAKE_CXX_COMPILER)
    add_executable(unit_${name} unit/${name}.cpp)
    target_link_libraries(unit_${name} PRIVATE rig weir::allocator)
    weir_add_test(unit.${name} unit_${name})
  endif()
endforeach()
if(CMAKE_CXX_COMPILER)
  weir_add_on_drivers(unit exceptions)
endif()

if(CMAKE_CROSSCOMPILING OR CMAKE_C_FLAGS MATCHES "-fsanitize=(address|thread)")
  target_compile_definitions(unit_guest PRIVATE INSTRUMENTED)
endif()

foreach(kind IN ITEMS unit stress)
  weir_add_on_drivers(${kind} allocator)
  weir_add_opencl_test(${kind}.allocator.opencl $<TARGET_FILE:${kind}_allocator> opencl opencl.device_type=all)
endforeach()
weir_add_on_drivers(unit history)
weir_add_on_drivers(unit waits)
weir_add_test(unit.waits.without.safe_events unit_waits sim sim.without=safe_events)
foreach(chip IN ITEMS 310b 310p)
  weir_add_test(unit.waits.${chip} unit_waits acl acl.library=$<TARGET_FILE:fake_${chip}>)
endforeach()
foreach(name IN ITEMS acl_outcomes exit)
  add_executable(unit_${name} unit/${name}.c)
  target_link_libraries(unit_${name} PRIVATE rig weir::weir)
endforeach()
foreach(fake IN ITEMS cann8 cann9 a3 310b 310p 910)
  weir_add_test(unit.acl_outcomes.${fake} unit_acl_outcomes acl acl.library=$<TARGET_FILE:fake_${fake}>)
endforeach()
weir_add_test(unit.exit.cann9 unit_exit acl acl.library=$<TARGET_FILE:fake_cann9>)
weir_add_test(unit.exit.cuda unit_exit cuda cuda.library=$<TARGET_FILE:fake_cuda>)
weir_add_opencl_test(unit.waits.opencl $<TARGET_FILE:unit_waits> opencl opencl.device_type=all)
weir_add_on_drivers(stress bytes)
weir_add_test(stress.bytes.without.pageable_copy stress_bytes sim sim.without=pageable_copy)
weir_add_opencl_test(stress.bytes.opencl $<TARGET_FILE:stress_bytes> opencl opencl.device_type=all)
weir_add_on_drivers(stress model)
weir_add_test(stress.model.continue stress_model sim sim.failure_mode=continue)
weir_add_on_drivers(stress sweeps)
weir_add_on_fakes(stress threads)

# A host that has never heard of Weir loads a module that uses it.
add_library(guest_module MODULE fakes/guest_module.c)
target_link_libraries(guest_module PRIVATE weir::weir)
add_executable(guest_host fakes/guest_host.c)
target_link_libraries(guest_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(NOT WEIR_STATIC AND BUILD_SHARED_LIBS)
  weir_add_test(guest.sim guest_host $<TARGET_FILE:guest_module> sim check=none)
  weir_add_test(guest.without.all guest_host $<TARGET_FILE:guest_module> sim sim.without=stream_query+event_query)
  weir_add_test(guest.cann8 guest_host $<TARGET_FILE:guest_module> acl acl.library=$<TARGET_FILE:fake_cann8>)
endif()

function(weir_add_plugin variant)
  string(TOUPPER ${variant} macro)
  add_library(plugin_${variant} MODULE fakes/plugin.c)
  target_include_directories(plugin_${variant} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(plugin_${variant} PRIVATE ${ARGN})
  target_compile_definitions(unit_selection PRIVATE PLUGIN_${macro}="$<TARGET_FILE:plugin_${variant}>")
  add_dependencies(unit_selection plugin_${variant})
endfunction()

weir_add_plugin(older)
weir_add_plugin(newer NEWER)
weir_add_plugin(incomplete WITHOUT_COPY)
weir_add_plugin(released RELEASED)
target_compile_definitions(unit_selection PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")

weir_add_test(report sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/report.sh $<TARGET_FILE:conformance> $<TARGET_FILE:plugin_older>)
if(WEIR_MONITOR)
  add_library(scratch STATIC support/scratch.c)
  target_link_libraries(scratch PUBLIC rig weir::jansson)
  weir_add_program(unit trace "scratch;weir::weir")
  weir_add_on_drivers(unit trace)
  weir_add_opencl_test(unit.trace.opencl $<TARGET_FILE:unit_trace> opencl opencl.device_type=all)
  weir_add_program(unit deadlines "weir::allocator;weir::monitor")
  target_compile_definitions(unit_deadlines PRIVATE MAPS="${PROJECT_SOURCE_DIR}/src/package" HEADERS="${PROJECT_SOURCE_DIR}/include/weir")
  weir_add_on_drivers(unit deadlines)
  add_executable(unit_promises unit/promises.c)
  target_link_libraries(unit_promises PRIVATE rig weir::monitor)
  foreach(row IN ITEMS acl:cann9:FH acl:a3:FH acl:cann8:F acl:310b:F acl:310p:F acl:910:F xpu:xre4:F xpu:xre5:- cuda:cuda:-)
    string(REPLACE : ";" row ${row})
    list(POP_FRONT row backend fake mended)
    weir_add_test(unit.promises.${fake} unit_promises ${backend} ${backend}.library=$<TARGET_FILE:fake_${fake}> ${mended})
  endforeach()
  foreach(name IN ITEMS profiler monitor hangs watchdog)
    weir_add_program(unit ${name} "scratch;weir_monitor_copy")
  endforeach()
  target_compile_definitions(unit_monitor PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples")
  target_compile_definitions(unit_hangs PRIVATE PLUGIN_NEWER="$<TARGET_FILE:plugin_newer>")
  add_dependencies(unit_hangs plugin_newer)
  weir_add_on_drivers(unit hangs)
  weir_add_opencl_test(unit.hangs.opencl $<TARGET_FILE:unit_hangs> opencl opencl.device_type=all)

  add_subdirectory(bench)
  add_subdirectory(fuzz)
  weir_add_test(merge sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/merge.sh $<TARGET_FILE:weir_program>)
  weir_add_test(profile sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/profile.sh $<TARGET_FILE:weir_program>)
  weir_add_test(program sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/program.sh $<TARGET_FILE:weir_program>
                ${CMAKE_CURRENT_BINARY_DIR}/fakes)
endif()

weir_add_test(layers sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/layers.sh ${PROJECT_SOURCE_DIR})
find_program(WEIR_PYTHON python3)
if(WEIR_PYTHON)
  weir_add_test(manual ${WEIR_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/scripts/manual.py)
endif()

# These make builds of their own, so a sanitizer here would add nothing.
if(NOT CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage")
  weir_add_test(package sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/package.sh ${PROJECT_SOURCE_DIR})
  weir_add_test(portable sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/portable.sh ${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR})
  weir_add_test(plugin sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/plugin.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
endif()
