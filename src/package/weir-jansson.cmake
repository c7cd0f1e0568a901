# Defines weir::jansson, which only what is outside libweir uses.
find_path(WEIR_JANSSON_INCLUDE_DIR jansson.h)
find_library(WEIR_JANSSON_LIBRARY jansson)
if(NOT WEIR_JANSSON_INCLUDE_DIR OR NOT WEIR_JANSSON_LIBRARY)
  message(FATAL_ERROR "The weir program needs jansson: install libjansson-dev (apt) or jansson-devel (dnf), "
                      "or configure with -DWEIR_PROGRAM=OFF.")
endif()
if(NOT TARGET weir::jansson)
  add_library(weir::jansson UNKNOWN IMPORTED)
  set_target_properties(weir::jansson PROPERTIES IMPORTED_LOCATION ${WEIR_JANSSON_LIBRARY}
                                                 INTERFACE_INCLUDE_DIRECTORIES ${WEIR_JANSSON_INCLUDE_DIR})
endif()
