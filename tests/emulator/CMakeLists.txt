# The CUDA module's own sources, built for the host against an emulator and stand-ins for NVIDIA's libraries.
enable_language(CXX)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
include_directories(BEFORE include)
link_libraries(PkgConfig::JANSSON m)

# It runs where it is built, so it may use what that machine has for fused multiply-adds and the tensor cores' sums.
include(CheckCSourceRuns)
check_c_source_runs([[int main(void) { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }]]
  HOST_HAS_AVX2)
add_compile_options("$<$<BOOL:${HOST_HAS_AVX2}>:-mavx2;-mfma>")

add_library(emulator SHARED devices.c memory.c mma.c streams.c threads.c ${PROJECT_SOURCE_DIR}/kernels/tensor_core.c)
# The hardware's arithmetic is most of the emulator's time. The kernels' tests run the same model under the sanitizers.
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/tensor_core.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
target_link_libraries(emulator PRIVATE Threads::Threads)

function(emulator_stand_in name version source)
  add_library(emulated-${name} SHARED ${source})
  set_target_properties(emulated-${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
  target_link_libraries(emulated-${name} PRIVATE emulator)
endfunction()
emulator_stand_in(cublasLt 13 cublas.c)
emulator_stand_in(nccl 2 nccl.c)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.c)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(emulated-cuda MODULE ${kernels} ${sources})
set_target_properties(emulated-cuda PROPERTIES PREFIX "" CXX_STANDARD 20 C_VISIBILITY_PRESET hidden
  CXX_VISIBILITY_PRESET hidden)
target_compile_options(emulated-cuda PRIVATE -O2 -fno-strict-aliasing $<$<BOOL:${MINX_STRICT}>:-Werror>)
target_link_libraries(emulated-cuda PRIVATE emulator minx_core)
add_dependencies(emulated-cuda emulated-cublasLt emulated-nccl)
