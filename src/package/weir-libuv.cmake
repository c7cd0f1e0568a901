# Defines weir::libuv if libuv can be found. Distributions ship no CMake package for it.
find_path(WEIR_LIBUV_INCLUDE_DIR uv.h)
find_library(WEIR_LIBUV_LIBRARY uv)
if(WEIR_LIBUV_INCLUDE_DIR AND WEIR_LIBUV_LIBRARY AND NOT TARGET weir::libuv)
  add_library(weir::libuv UNKNOWN IMPORTED GLOBAL)
  set_target_properties(weir::libuv PROPERTIES IMPORTED_LOCATION "${WEIR_LIBUV_LIBRARY}"
                                               INTERFACE_INCLUDE_DIRECTORIES "${WEIR_LIBUV_INCLUDE_DIR}")
endif()
