# Defines weir::jansson, if it is found. Only what is outside libweir uses it.
find_path(WEIR_JANSSON_INCLUDE_DIR jansson.h)
find_library(WEIR_JANSSON_LIBRARY jansson)
if(WEIR_JANSSON_INCLUDE_DIR AND WEIR_JANSSON_LIBRARY AND NOT TARGET weir::jansson)
  add_library(weir::jansson UNKNOWN IMPORTED)
  set_target_properties(weir::jansson PROPERTIES IMPORTED_LOCATION ${WEIR_JANSSON_LIBRARY}
                                                 INTERFACE_INCLUDE_DIRECTORIES ${WEIR_JANSSON_INCLUDE_DIR})
endif()
