add_executable(bench backlogs.c blocks.c calls.c graphs.c layouts.c main.c measure.c operations.c overheads.c raw_drivers.c raw_opencl.c report.c
                     scale.c threads.c tracing.c wake_ups.c)
target_include_directories(bench PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(bench PRIVATE weir::allocator weir::libuv weir::jansson Threads::Threads ${CMAKE_DL_LIBS} m)
set_target_properties(bench PROPERTIES OUTPUT_NAME weir-bench)
weir_install_program(bench)

add_library(null_driver MODULE ../fakes/null.c)
target_include_directories(null_driver PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

find_path(WEIR_ONEDNN_INCLUDE_DIR dnnl.hpp)
find_library(WEIR_ONEDNN_LIBRARY dnnl)
if(NOT CMAKE_CROSSCOMPILING AND CMAKE_CXX_COMPILER AND WEIR_ONEDNN_INCLUDE_DIR AND WEIR_ONEDNN_LIBRARY)
  add_library(bench_onednn MODULE onednn.cpp)
  target_include_directories(bench_onednn SYSTEM PRIVATE ${WEIR_ONEDNN_INCLUDE_DIR})
  target_link_libraries(bench_onednn PRIVATE ${WEIR_ONEDNN_LIBRARY} ${CMAKE_DL_LIBS})
  add_dependencies(bench bench_onednn)
endif()
target_compile_definitions(bench PRIVATE ONEDNN_MODULE="${CMAKE_CURRENT_BINARY_DIR}/libbench_onednn.so")

# These show that it runs, and assert no speed.
if(NOT CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage")
  set(expect sh ${PROJECT_SOURCE_DIR}/tests/scripts/expect_output.sh)
  weir_add_opencl_test(bench.sim ${expect} "PoCL native kernel.*1,984 streams.*\"ratio\": .*<svg" $<TARGET_FILE:bench> --quick
                       --json /dev/stdout --chart /dev/stdout)
  if(TARGET bench_onednn)
    weir_add_test(bench.onednn ${expect} "unpack NC1HWC0, 4-byte elements +oneDNN" $<TARGET_FILE:bench> --quick --only *NC1HWC0*)
  endif()
  weir_add_opencl_test(bench.opencl ${expect} "kernel launch .* record \\+ wait" $<TARGET_FILE:bench> opencl --quick)
  foreach(backend IN ITEMS acl xpu cuda)
    weir_add_test(bench.null.${backend} ${expect} "added to submit .*added to pinned copy" $<TARGET_FILE:bench> ${backend} --quick
                  --options ${backend}.library=$<TARGET_FILE:null_driver>)
  endforeach()
  foreach(fake IN LISTS weir_fakes)
    string(REPLACE : ";" fake ${fake})
    list(POP_FRONT fake backend name)
    weir_add_test(bench.${name} ${expect} "record \\+ wait +raw driver.*wake-up: notification" $<TARGET_FILE:bench> ${backend} --quick
                  --options ${backend}.library=$<TARGET_FILE:fake_${name}>)
  endforeach()
endif()
