# What the programs know of their own build. Include it once every compiler and option is settled.

string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
get_directory_property(options COMPILE_OPTIONS)
string(REGEX REPLACE "\\$<\\$<COMPILE_LANGUAGE:[A-Z,]+>:([^>]*)>" "\\1" options "${options}")
separate_arguments(given UNIX_COMMAND "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${build_type}}")
set(flags ${given} ${options})
# Warnings change no code.
list(FILTER flags EXCLUDE REGEX "^-W[^,]*$")
list(JOIN flags " " flags)
string(REGEX REPLACE "[\\\"]" "\\\\\\0" MINX_FLAGS "${flags}")
if(TARGET minx-cuda)
  get_directory_property(MINX_CUDA_COMPILER DIRECTORY kernels/cuda DEFINITION CMAKE_CUDA_COMPILER_VERSION)
endif()
configure_file(core/version.h.in generated/core/version.h)

# One source includes this header, so a new commit compiles that alone.
set(revision_header ${PROJECT_BINARY_DIR}/generated/core/revision.h)
add_custom_target(minx_revision BYPRODUCTS ${revision_header} COMMENT "Reading the source revision" VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${revision_header}
    -P ${CMAKE_CURRENT_LIST_DIR}/revision.cmake)
