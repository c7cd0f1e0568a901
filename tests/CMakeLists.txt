find_path(WEIR_CMOCKA_INCLUDE_DIR cmocka.h)
find_library(WEIR_CMOCKA_LIBRARY cmocka)
if(NOT WEIR_CMOCKA_INCLUDE_DIR OR NOT WEIR_CMOCKA_LIBRARY)
  message(FATAL_ERROR "The tests need cmocka: install libcmocka-dev (apt) or libcmocka-devel (dnf), "
                      "or configure with -DBUILD_TESTING=OFF.")
endif()

function(weir_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT "WEIR_BACKEND=;WEIR_OPTIONS=;WEIR_LOG=")
endfunction()

add_library(rig STATIC support/holds.c support/rig.c)
target_include_directories(rig PUBLIC support ${PROJECT_SOURCE_DIR}/include ${WEIR_CMOCKA_INCLUDE_DIR})
target_link_libraries(rig PUBLIC ${WEIR_CMOCKA_LIBRARY} weir::libuv Threads::Threads)

add_executable(conformance
  conformance/arguments.c
  conformance/close.c
  conformance/current.c
  conformance/devices.c
  conformance/events.c
  conformance/faults.c
  conformance/main.c
  conformance/memory.c
  conformance/notifiers.c
  conformance/pool.c
  conformance/recovery.c
  conformance/stream_kinds.c
  conformance/work.c)
target_link_libraries(conformance PRIVATE rig weir::weir)

weir_add_test(conformance.sim conformance sim)
weir_add_test(conformance.sim.continue conformance sim sim.failure_mode=continue)

# The core must fill each gap alone, in the company that real drivers have it in, and all at once.
foreach(features IN ITEMS
    stream_query event_query timed_wait host_fn async_copy pageable_copy cross_device_wait abort event_reuse safe_events
    timing+priority+repair+memory_info
    stream_query+event_query
    stream_query+event_query+timed_wait
    stream_query+timed_wait+host_fn+abort
    pageable_copy+host_fn
    all)
  weir_add_test(conformance.sim.without.${features} conformance sim sim.without=${features})
endforeach()

function(weir_add_program kind name library)
  add_executable(${kind}_${name} ${kind}/${name}.c)
  target_link_libraries(${kind}_${name} PRIVATE rig ${library})
  weir_add_test(${kind}.${name} ${kind}_${name})
endfunction()

weir_add_program(unit costs weir_objects)
weir_add_program(unit guest weir::weir)
weir_add_program(unit loop weir::weir)
weir_add_program(unit selection weir::weir)
weir_add_program(unit simulator weir::weir)
weir_add_program(unit text weir_objects)
weir_add_program(stress threads weir::weir)

foreach(function IN ITEMS malloc calloc realloc posix_memalign strdup free uv_mutex_lock)
  target_link_options(unit_costs PRIVATE LINKER:--wrap=${function})
endforeach()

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
target_compile_definitions(unit_selection PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")

weir_add_test(readme sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/readme.sh ${PROJECT_SOURCE_DIR})

# It makes builds of its own, so a sanitizer here would add nothing.
if(NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
  weir_add_test(package sh ${CMAKE_CURRENT_SOURCE_DIR}/scripts/package.sh ${PROJECT_SOURCE_DIR})
endif()
