set(monitor_sources config.c config_file.c dump.c evidence.c files.c findings.c monitor.c poller.c profiler.c reports.c
                    stalls.c status_file.c watchdog.c)

if(weir_linkage STREQUAL STATIC)
  set(weir_pc_monitor_libraries -ljansson PARENT_SCOPE)
endif()
weir_add_on(monitor ${monitor_sources})
target_link_libraries(weir_monitor PRIVATE weir::jansson)

# For the weir program and the tests, which need what the library hides.
weir_add_copy(weir_monitor_copy ${monitor_sources})
target_link_libraries(weir_monitor_copy PUBLIC weir::jansson $<$<STREQUAL:${weir_linkage},SHARED>:weir_base_copy>)
