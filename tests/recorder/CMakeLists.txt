# The nvcc-built module, linked against a recorder of its calls. Only run.sh builds anything here.
set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/recorder)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/recorder)

# The targets exist in every build, so that clang-tidy finds their flags. It sees the stand-ins wherever nvcc is found.
find_program(RECORDER_NVCC nvcc)
get_filename_component(programs "${RECORDER_NVCC}" DIRECTORY)
find_path(RECORDER_CUDA_HEADERS cublasLt.h HINTS ${programs}/../include ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
find_path(RECORDER_NCCL_HEADERS nccl.h HINTS ${NCCL_INCLUDE_DIR} ${RECORDER_CUDA_HEADERS} $ENV{NCCL_HOME}/include)
if(RECORDER_CUDA_HEADERS AND RECORDER_NCCL_HEADERS)
  include_directories(SYSTEM ${RECORDER_CUDA_HEADERS} ${RECORDER_NCCL_HEADERS})
  file(STRINGS ${RECORDER_CUDA_HEADERS}/cublas_api.h definition REGEX "define CUBLAS_VER_MAJOR")
  string(REGEX MATCH "[0-9]+" cublas_major "${definition}")
else()
  add_compile_definitions(RECORDER_WITHOUT_HEADERS)
endif()
add_compile_options($<$<AND:$<BOOL:${MINX_STRICT}>,$<COMPILE_LANGUAGE:C>>:-Werror>)

add_library(recorder SHARED launches.c memory.c runtime.c trace.c)
target_link_libraries(recorder PRIVATE Threads::Threads)

function(recorder_stand_in name version source)
  add_library(recorded-${name} SHARED ${source})
  set_target_properties(recorded-${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION "${version}")
  target_link_libraries(recorded-${name} PRIVATE recorder)
endfunction()
recorder_stand_in(cublasLt "${cublas_major}" cublas.c)
recorder_stand_in(nccl 2 nccl.c)

# The driver has its own versions of the functions that check kernels and read weights, so the product needs no switch.
add_executable(recorder-driver driver/decode.c driver/main.c driver/train.c)
target_link_libraries(recorder-driver PRIVATE minx_launch recorder)
foreach(function kernels_check_briefly source_match_weights source_verify residence_take_weights residence_load)
  target_link_options(recorder-driver PRIVATE LINKER:--wrap=${function})
endforeach()

if(TARGET minx_cuda_objects)
  add_library(recorded-cuda MODULE $<TARGET_OBJECTS:minx_cuda_objects>)
  set_target_properties(recorded-cuda PROPERTIES PREFIX "" LINKER_LANGUAGE CXX CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(recorded-cuda PRIVATE recorder minx_core ${CMAKE_DL_LIBS})
  target_link_options(recorded-cuda PRIVATE LINKER:--no-undefined)
  add_dependencies(recorder-driver recorded-cuda recorded-cublasLt recorded-nccl)
endif()
