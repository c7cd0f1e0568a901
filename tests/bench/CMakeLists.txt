include(${PROJECT_SOURCE_DIR}/src/package/weir-jansson.cmake)

add_executable(bench main.c measure.c operations.c raw_drivers.c raw_opencl.c report.c scale.c)
target_include_directories(bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench PRIVATE weir::weir weir::libuv weir::jansson Threads::Threads ${CMAKE_DL_LIBS} m)
set_target_properties(bench PROPERTIES OUTPUT_NAME weir-bench)
weir_install_program(bench)

# These show that it runs, and assert no speed.
if(NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
  set(expect sh ${PROJECT_SOURCE_DIR}/tests/scripts/expect_output.sh)
  weir_add_opencl_test(bench.sim ${expect} "PoCL native kernel.*1,984 streams.*\"ratio\": .*<svg" $<TARGET_FILE:bench> --quick
                       --json /dev/stdout --chart /dev/stdout)
  weir_add_opencl_test(bench.opencl ${expect} "kernel launch .* record \\+ wait" $<TARGET_FILE:bench> opencl --quick)
  foreach(fake IN ITEMS acl:cann8 acl:cann9 xpu:xre4 xpu:xre5 cuda:cuda)
    string(REPLACE : ";" fake ${fake})
    list(POP_FRONT fake backend name)
    weir_add_test(bench.${name} ${expect} "record \\+ wait +raw driver" $<TARGET_FILE:bench> ${backend} --quick
                  --options ${backend}.library=$<TARGET_FILE:fake_${name}>)
  endforeach()
endif()
