# What goes into the wheel, beside the Python files. pip drives this, through scikit-build-core.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS bind_memory.cpp bind_tools.cpp bind_work.cpp call.cpp mailbox.cpp module.cpp
                    session.cpp stacks.cpp torch_npu.cpp torch_npu_old_abi.cpp view.cpp watch.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_core PRIVATE ..)
target_link_libraries(_core PRIVATE weir::monitor ${CMAKE_DL_LIBS})
nanobind_add_stub(weir_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)
add_custom_target(weir_python DEPENDS weir_stub weir_program)

# The libraries stay shared, so that an adapter in the same process gets the same copy. A wheel holds no links.
set_target_properties(weir weir_monitor PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(_core weir_program PROPERTIES INSTALL_RPATH $ORIGIN)
# With a RUNPATH the loader would skip the interpreter's RPATH, and load a libstdc++ that is too old for a conda torch.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
install(TARGETS _core weir weir_monitor weir_program RUNTIME DESTINATION weir COMPONENT python
        LIBRARY DESTINATION weir COMPONENT python NAMELINK_SKIP)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION weir COMPONENT python)

# nanobind and its hash map are in the module. Whoever adds libraries to the wheel names their licences, as NAME=FILE.
set(WEIR_BUNDLED_LICENSES "" CACHE STRING "Licence texts of the libraries that the wheel will carry")
file(GLOB nanobind_license ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h robin_map)
string(REGEX REPLACE "\\*/.*" "*/\n" robin_map "${robin_map}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin_map.txt "${robin_map}")
foreach(pair nanobind=${nanobind_license} robin_map=${CMAKE_CURRENT_BINARY_DIR}/robin_map.txt ${WEIR_BUNDLED_LICENSES})
  string(REGEX MATCH "^([^=]*)=(.*)" pair "${pair}")
  install(FILES ${CMAKE_MATCH_2} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME LICENSE.${CMAKE_MATCH_1} COMPONENT python)
endforeach()
