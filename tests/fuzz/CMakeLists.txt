# Every build compiles the targets, for the linter. Only the fuzz preset links them.
function(weir_add_fuzzer name library)
  if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
    add_executable(fuzz_${name} ${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer ${ARGN})
  else()
    add_library(fuzz_${name} OBJECT ${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE ${library})
endfunction()

weir_add_fuzzer(opening "weir_objects;weir::jansson" LINKER:--wrap=dlopen)
weir_add_fuzzer(config weir_monitor_copy)
