include(${PROJECT_SOURCE_DIR}/src/package/weir-jansson.cmake)

add_executable(weir_program info.c main.c ../base/text.c)
target_include_directories(weir_program PRIVATE ..)
target_link_libraries(weir_program PRIVATE weir::weir weir::jansson)
set_target_properties(weir_program PROPERTIES OUTPUT_NAME weir RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
weir_install_program(weir_program)
