# The CUDA module. The runtime is linked in; the driver, cuBLAS and NCCL are found when it is used.
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # Later GPUs compile the PTX for sm_90 when they first run it.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(WARNING "MINX needs CUDA 12 or later, so it is built for CPUs only.")
  return()
endif()
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} $ENV{NCCL_HOME}/include)

# tests/recorder links the same objects against a recorder in place of the runtime.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c *.cu)
add_library(minx_cuda_objects OBJECT ${sources})
set_target_properties(minx_cuda_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
target_include_directories(minx_cuda_objects SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(minx_cuda_objects PUBLIC minx_core ${CMAKE_DL_LIBS})
if(NCCL_INCLUDE_DIR)
  target_include_directories(minx_cuda_objects SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
else()
  message(WARNING "nccl.h was not found, so GPUs will exchange data through MPI. Set NCCL_HOME to use NCCL.")
  target_compile_definitions(minx_cuda_objects PRIVATE MINX_WITHOUT_NCCL)
endif()

# As on the CPU, the compiler may fuse nothing on its own. A kernel that keeps anything in local memory is a warning.
set(device_options -std=c++20 --fmad=false --ftz=false --prec-div=true --prec-sqrt=true
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage $<$<BOOL:${MINX_STRICT}>:--Werror=all-warnings>)
target_compile_options(minx_cuda_objects PRIVATE
  "$<$<COMPILE_LANGUAGE:C>:${MINX_SOURCE_WARNINGS}>" "$<$<COMPILE_LANGUAGE:CUDA>:${device_options}>")

add_library(minx-cuda MODULE)
set_target_properties(minx-cuda PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/minx LINKER_LANGUAGE CUDA CUDA_RUNTIME_LIBRARY Static)
target_link_libraries(minx-cuda PRIVATE minx_cuda_objects)
target_link_options(minx-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
install(TARGETS minx-cuda LIBRARY DESTINATION lib/minx)
install(FILES NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME NOTICE.cuda)
