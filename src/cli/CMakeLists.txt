find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "The weir program needs zlib: install zlib1g-dev (apt) or zlib-devel (dnf), or configure with "
                      "-DWEIR_MONITOR=OFF.")
endif()

add_executable(weir_program info.c job.c main.c merge.c profile.c prometheus.c status.c suspects.c trace_inputs.c
                            trace_reader.c verdict.c)
target_link_libraries(weir_program PRIVATE weir_monitor_copy ZLIB::ZLIB m)
set_target_properties(weir_program PROPERTIES OUTPUT_NAME weir RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
weir_install_program(weir_program)
