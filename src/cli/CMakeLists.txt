find_path(WEIR_JANSSON_INCLUDE_DIR jansson.h)
find_library(WEIR_JANSSON_LIBRARY jansson)
if(NOT WEIR_JANSSON_INCLUDE_DIR OR NOT WEIR_JANSSON_LIBRARY)
  message(FATAL_ERROR "The weir program needs jansson: install libjansson-dev (apt) or jansson-devel (dnf), "
                      "or configure with -DWEIR_PROGRAM=OFF.")
endif()

add_executable(weir_program info.c main.c ../base/text.c)
target_include_directories(weir_program PRIVATE .. ${WEIR_JANSSON_INCLUDE_DIR})
target_link_libraries(weir_program PRIVATE weir::weir ${WEIR_JANSSON_LIBRARY})
set_target_properties(weir_program PROPERTIES OUTPUT_NAME weir RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
weir_install_program(weir_program)
