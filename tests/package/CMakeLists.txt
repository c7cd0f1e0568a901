# A project that uses Weir, for tests/scripts/package.sh and tests/audit/packages.sh.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES C CXX)
include(CTest)

if(WAY STREQUAL "subdirectory")
  add_subdirectory(${WEIR_SOURCE} weir)
elseif(WAY STREQUAL "fetch")
  include(FetchContent)
  FetchContent_Declare(weir SOURCE_DIR ${WEIR_SOURCE})
  FetchContent_MakeAvailable(weir)
elseif(WAY STREQUAL "git")
  include(FetchContent)
  FetchContent_Declare(weir GIT_REPOSITORY ${WEIR_SOURCE} GIT_TAG ${WEIR_COMMIT})
  FetchContent_MakeAvailable(weir)
else()
  find_package(weir 0.1 REQUIRED COMPONENTS monitor allocator ${ALSO} OPTIONAL_COMPONENTS absent)
endif()

add_executable(from_c ../../examples/first_steps.c)
add_executable(from_cxx headers.cpp)
add_executable(with_owners ../../examples/owners.cpp)

# Each header must also compile by itself, in both languages.
foreach(header IN ITEMS weir allocator backend monitor observe sim tensor uv)
  foreach(language IN ITEMS c cpp)
    file(WRITE ${CMAKE_BINARY_DIR}/${header}.${language} "#include <weir/${header}.h>\n")
  endforeach()
  target_sources(from_c PRIVATE ${CMAKE_BINARY_DIR}/${header}.c)
  target_sources(from_cxx PRIVATE ${CMAKE_BINARY_DIR}/${header}.cpp)
endforeach()

foreach(program IN ITEMS from_c from_cxx with_owners)
  target_link_libraries(${program} PRIVATE weir::weir)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Wpedantic -Werror)
  set_target_properties(${program} PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF CXX_STANDARD 17 CXX_EXTENSIONS OFF
                                              NO_SYSTEM_FROM_IMPORTED ON)
endforeach()
target_link_libraries(from_cxx PRIVATE weir::allocator weir::monitor)

# A plug-in of somebody else's program.
add_library(module MODULE headers.cpp)
target_link_libraries(module PRIVATE weir::allocator weir::monitor)
set_target_properties(module PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
install(TARGETS from_c)
