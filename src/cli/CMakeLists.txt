include(${PROJECT_SOURCE_DIR}/src/package/weir-jansson.cmake)

# What it borrows from libweir's hidden code. The linter has seen that there.
add_library(weir_program_base OBJECT ../base/text.c)
target_include_directories(weir_program_base PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
set_target_properties(weir_program_base PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(weir_program info.c main.c $<TARGET_OBJECTS:weir_program_base>)
target_include_directories(weir_program PRIVATE ..)
target_link_libraries(weir_program PRIVATE weir::weir weir::jansson)
set_target_properties(weir_program PROPERTIES OUTPUT_NAME weir RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
weir_install_program(weir_program)
