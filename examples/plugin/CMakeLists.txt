# A project of its own: it needs Weir's installed headers, and does not link libweir.
cmake_minimum_required(VERSION 3.16)
project(weir_threads C)

find_path(WEIR_INCLUDE_DIR weir/backend.h)
find_package(Threads REQUIRED)
add_library(weir_threads MODULE threads.c)
target_include_directories(weir_threads PRIVATE ${WEIR_INCLUDE_DIR})
target_link_libraries(weir_threads PRIVATE Threads::Threads)
set_target_properties(weir_threads PROPERTIES C_VISIBILITY_PRESET hidden)
