# The kernels that run on the host: the reference, and the vector kernels for each of the target's instruction sets.

# The CPU kernels, compiled for one vector width and any further flags.
function(minx_vector_kernels set lanes)
  minx_library(minx_${set} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cpu/*.c)
  target_compile_definitions(minx_${set} PRIVATE VECTOR_SET=${set} VECTOR_LANES=${lanes})
  target_compile_options(minx_${set} PRIVATE ${ARGN})
  target_link_libraries(minx_${set} PRIVATE minx_reference OpenMP::OpenMP_C)
endfunction()

minx_library(minx_reference ${CMAKE_CURRENT_LIST_DIR}/reference/*.c)
target_link_libraries(minx_reference PUBLIC minx_core)
minx_library(minx_kernels ${CMAKE_CURRENT_LIST_DIR}/check/*.c)
file(GLOB backend_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
target_sources(minx_kernels PRIVATE ${backend_sources})
target_link_libraries(minx_kernels PUBLIC minx_reference ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  minx_vector_kernels(avx2 8 -mavx2 -mfma -mf16c -mtune=haswell)
  minx_vector_kernels(avx512 16 -mavx512f -mavx512dq -mfma -mprefer-vector-width=512)
  target_link_libraries(minx_kernels PRIVATE minx_avx2 minx_avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  minx_vector_kernels(neon 4)
  target_link_libraries(minx_kernels PRIVATE minx_neon)
endif()
