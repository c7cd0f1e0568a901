# The two adapters, against an installed Weir and the frameworks that this Python has. `./run frameworks` drives it.
cmake_minimum_required(VERSION 3.18)
project(weir_frameworks LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(weir 0.3 REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)

find_path(TORCH_INCLUDE_DIR c10/core/Device.h HINTS ${Python_SITEARCH}/torch/include ${Python_SITEARCH}/../../../include REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu HINTS ${Python_SITEARCH}/torch/lib REQUIRED)
find_library(TORCH_C10_LIBRARY c10 HINTS ${Python_SITEARCH}/torch/lib REQUIRED)
add_library(weir_torch MODULE pytorch/composites.cpp pytorch/device.cpp pytorch/fallback.cpp pytorch/generator.cpp
                              pytorch/graph.cpp pytorch/memory.cpp pytorch/operators.cpp)
target_include_directories(weir_torch SYSTEM PRIVATE ${TORCH_INCLUDE_DIR})
target_link_libraries(weir_torch PRIVATE weir::allocator ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY})
configure_file(pytorch/weir_torch.py weir_torch.py COPYONLY)

# Paddle loads every library in CUSTOM_DEVICE_ROOT, so this one has a directory to itself.
find_path(PADDLE_INCLUDE_DIR paddle/phi/backends/device_ext.h HINTS ${Python_SITEARCH}/paddle/include REQUIRED)
add_library(weir_paddle MODULE paddle/destructors.cpp paddle/plugin.cpp)
target_include_directories(weir_paddle SYSTEM PRIVATE ${PADDLE_INCLUDE_DIR})
target_link_libraries(weir_paddle PRIVATE weir::weir ${CMAKE_DL_LIBS})
set_target_properties(weir_paddle PROPERTIES LIBRARY_OUTPUT_DIRECTORY paddle_plugins)
