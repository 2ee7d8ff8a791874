cmake_minimum_required(VERSION 3.22)
project(minx VERSION 0.1.0 DESCRIPTION "Parallel training with the same bits in every layout" LANGUAGES C CXX)

include(GNUInstallDirs)

option(MINX_TESTS "Build the tests, which need Criterion" OFF)
option(MINX_CUDA "Build the CUDA module, if nvcc is found" ON)
option(MINX_STRICT "Treat warnings as errors" OFF)
option(MINX_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(MINX_FUZZ "Build the fuzz targets, which need clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(PkgConfig REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
pkg_search_module(HDF5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.85)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent>=2.1.12 libevent_pthreads)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.5)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.14)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libjpeg)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET libpng>=1.6)
pkg_check_modules(SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip>=1.7)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd>=1.4)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
include(core/compile.cmake)

minx_library(minx_core core/*.c)
set_target_properties(minx_core PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(minx_core PUBLIC PkgConfig::JANSSON m
    PRIVATE PkgConfig::UTF8PROC PkgConfig::YAML OpenSSL::Crypto Threads::Threads)
# For a program that calls meter_run; see core/memory/meter.h.
set(MINX_METERED_MALLOC LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free)

include(kernels/host.cmake)
if(MINX_CUDA AND NOT MINX_SANITIZE)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    add_subdirectory(kernels/cuda)
  else()
    # So that a toolkit that is installed later is found.
    unset(CMAKE_CUDA_COMPILER CACHE)
  endif()
endif()

include(core/version.cmake)

minx_library(minx_parallel parallel/*.c)
target_link_libraries(minx_parallel PUBLIC minx_kernels
    PRIVATE MPI::MPI_C PkgConfig::HDF5 PkgConfig::HWLOC Threads::Threads)

minx_library(minx_optim optim/*.c)
target_link_libraries(minx_optim PUBLIC minx_core)

minx_library(minx_data data/*.c data/tokenizers/*.cc)
set_target_properties(minx_data PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
target_link_libraries(minx_data PUBLIC minx_optim minx_parallel
    PRIVATE OpenMP::OpenMP_C OpenSSL::Crypto PkgConfig::HDF5 PkgConfig::JPEG PkgConfig::PCRE2 PkgConfig::PNG
    PkgConfig::SENTENCEPIECE PkgConfig::UTF8PROC PkgConfig::ZLIB PkgConfig::ZSTD Threads::Threads ${CSV_LIBRARY}
    ${CMAKE_DL_LIBS})
add_subdirectory(data/formats/arrow)

# Compiles the YAML files of a folder into a header, each as the text NAME_SUFFIX.
function(minx_embed folder suffix header)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    string(MAKE_C_IDENTIFIER ${name}_${suffix} name)
    file(READ ${file} bytes HEX)
    string(REGEX REPLACE ".." "0x\\0," bytes ${bytes})
    string(APPEND texts "static const char ${name}[] = {${bytes}0};\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${header} CONTENT "${texts}")
endfunction()
minx_embed(models/families/schemas schema models/families/schemas/embedded.h)
minx_embed(recipes/hardware profile models/training/planner/profiles.h)

minx_library(minx_models models/*.c)
target_link_libraries(minx_models PUBLIC minx_data minx_parallel PRIVATE OpenSSL::Crypto PkgConfig::CURL PkgConfig::ZIP
    OpenMP::OpenMP_C Threads::Threads)
add_dependencies(minx_models minx_revision)
# A lock asks every library for its version.
target_link_libraries(minx_models PRIVATE MPI::MPI_C PkgConfig::EVENT PkgConfig::HDF5 PkgConfig::MICROHTTPD
    PkgConfig::PCRE2 PkgConfig::PNG PkgConfig::UTF8PROC PkgConfig::YAML PkgConfig::ZLIB PkgConfig::ZSTD)

minx_library(minx_launch launch/common/*.c)
target_link_libraries(minx_launch PUBLIC minx_models)

foreach(program train generate serve eval convert data audit)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS launch/${program}/*.c)
  add_executable(minx-${program} ${sources})
  target_compile_options(minx-${program} PRIVATE ${MINX_SOURCE_WARNINGS})
  target_link_libraries(minx-${program} PRIVATE minx_launch)
  set_target_properties(minx-${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS minx-${program})
endforeach()
target_link_libraries(minx-serve PRIVATE OpenSSL::Crypto PkgConfig::CURL PkgConfig::EVENT PkgConfig::MICROHTTPD
    Threads::Threads)
target_link_options(minx-serve PRIVATE ${MINX_METERED_MALLOC})
target_link_libraries(minx-audit PRIVATE PkgConfig::CURL PkgConfig::MICROHTTPD Threads::Threads)
# Only the portable archive holds it.
add_executable(mpirun-supervisor launch/archive/supervisor.c)
target_compile_options(mpirun-supervisor PRIVATE ${MINX_SOURCE_WARNINGS})
set_target_properties(mpirun-supervisor PROPERTIES RUNTIME_OUTPUT_DIRECTORY libexec)

minx_embed(launch/audit/manifest yaml launch/audit/manifest/tables.h)
include(launch/package/install.cmake)

# The headers that only a build writes. With them, a linter can read the sources before anything is compiled.
add_custom_target(minx_headers DEPENDS ${definitions})
add_dependencies(minx_headers minx_revision)
add_dependencies(minx-audit minx_headers)

# tests/peers/images.py builds it.
add_executable(peer-images EXCLUDE_FROM_ALL tests/peers/images.c)
target_link_libraries(peer-images PRIVATE minx_data)

if(MINX_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(benchmark-engine benchmarks/engine.c)
  target_compile_options(benchmark-engine PRIVATE ${MINX_SOURCE_WARNINGS})
  target_link_libraries(benchmark-engine PRIVATE minx_launch OpenMP::OpenMP_C)
endif()
