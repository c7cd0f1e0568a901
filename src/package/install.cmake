# What `cmake --install` puts in the prefix.
set(weir_cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/weir)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/weir TYPE INCLUDE)
install(EXPORT weir-targets NAMESPACE weir:: DESTINATION ${weir_cmake_dir})
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/weir-config.cmake.in weir-config.cmake INSTALL_DESTINATION ${weir_cmake_dir})
write_basic_package_version_file(weir-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weir-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/weir-config-version.cmake
              ${CMAKE_CURRENT_LIST_DIR}/weir-libuv.cmake ${CMAKE_CURRENT_LIST_DIR}/weir-jansson.cmake DESTINATION ${weir_cmake_dir})

# Relative to the file itself, so that `cmake --install --prefix` and moving the tree both work.
file(RELATIVE_PATH weir_pc_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" weir_pc_prefix "${weir_pc_prefix}")
foreach(kind IN ITEMS libdir includedir)
  string(TOUPPER ${kind} variable)
  file(RELATIVE_PATH relative ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_${variable}})
  set(weir_pc_${kind} "\${prefix}/${relative}")
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/weir.pc.in weir.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weir.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

foreach(name IN ITEMS allocator monitor)
  if(TARGET weir_${name})
    configure_file(${CMAKE_CURRENT_LIST_DIR}/weir-${name}.pc.in weir-${name}.pc @ONLY)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weir-${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  endif()
endforeach()
