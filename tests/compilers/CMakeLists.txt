# The host's kernels alone. They link no library but the compiler's own, so any cross compiler can build them.
cmake_minimum_required(VERSION 3.22)
project(minx-compilers LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
find_package(OpenMP REQUIRED COMPONENTS C)
include(${root}/core/compile.cmake)

# Jansson's header is only read, and the one function that calls the library is dropped.
include_directories(${root})
add_compile_options(-idirafter /usr/include -ffunction-sections ${LAST_OPTIONS})
add_link_options(-Wl,--gc-sections)

minx_library(minx_core ${root}/core/memory/arena.c ${root}/core/error.c ${root}/core/log.c ${root}/core/number.c
    ${root}/core/memory/pool.c)
target_link_libraries(minx_core PUBLIC m)
include(${root}/kernels/host.cmake)
set_source_files_properties(${root}/kernels/gpu.c PROPERTIES HEADER_FILE_ONLY ON)

add_executable(digests digests.c)
target_link_libraries(digests PRIVATE minx_kernels)
