# How the sources are compiled. The comparison of compilers in tests/compilers builds by the same rules.

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
add_compile_definitions(_GNU_SOURCE)

# Exact numerics fix every rounding, so the compiler may not fuse a multiply and an add on its own.
set(host_options -ffp-contract=off -fno-fast-math -fno-math-errno)
# Tables leave members zero, and callbacks ignore arguments, by design.
list(APPEND host_options -Wall -Wextra -Wno-missing-field-initializers -Wno-unused-parameter)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")
if(MINX_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
    # Reports need only lines from the debug data.
    add_compile_options(-O2 -g1)
    # Unrolled and instrumented, this takes long to compile at -O2. The others repay it in the tests.
    set_source_files_properties(kernels/cpu/matmul/prepacked.c PROPERTIES COMPILE_OPTIONS -O1)
  endif()
endif()
if(MINX_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

set(MINX_SOURCE_WARNINGS -Wshadow -Wconversion -Wvla $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>
    $<$<BOOL:${MINX_STRICT}>:-Werror>)

# A library of the sources that match the patterns, in their folders and all below them.
function(minx_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
  target_compile_options(${name} PRIVATE ${MINX_SOURCE_WARNINGS})
endfunction()
