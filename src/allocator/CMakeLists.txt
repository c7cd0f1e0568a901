weir_add_on(allocator allocator.c cache.c fences.c map.c segments.c shortage.c uses.c)
if(weir_has_ipo)
  set_target_properties(weir_allocator PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ON INTERPROCEDURAL_OPTIMIZATION_RELWITHDEBINFO ON)
endif()
