pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

# The vector kernels over the compiler's generic vectors, so that every width is tested on every host.
foreach(lanes 4 8 16)
  minx_vector_kernels(generic${lanes} ${lanes} -O1 -Wno-psabi)
endforeach()
# Lint already reads these widths in the AVX builds, and the generic vectors' own lines at 4 lanes.
if(TARGET minx_avx512)
  set_target_properties(minx_generic8 minx_generic16 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

add_subdirectory(emulator)
add_subdirectory(recorder)

add_library(test_support STATIC support/backends.c support/deferred_backend.c support/file_opens.c
    support/model_fixture.c support/test_models.c)
target_link_libraries(test_support PUBLIC minx_models PRIVATE minx_generic4 minx_generic8 minx_generic16 Threads::Threads)

target_compile_definitions(test_support PUBLIC EMULATOR_FOLDER="${PROJECT_BINARY_DIR}/emulator")
add_dependencies(test_support emulated-cuda)
add_library(test_suite STATIC support/http_client.c support/mock_hub.c support/mock_receiver.c support/suite.c)
target_compile_definitions(test_suite PUBLIC SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
    $<$<BOOL:${MINX_SANITIZE}>:MINX_SANITIZED>)
target_link_libraries(test_suite PUBLIC test_support PkgConfig::CRITERION Threads::Threads PRIVATE PkgConfig::CURL)

# Tests use more ranks and threads than a small machine has cores, and keep all traffic inside the machine.
set(environment
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    OMPI_MCA_oob_tcp_if_include=lo OMP_WAIT_POLICY=passive
    # The programs find no real GPU, where there is one.
    CUDA_VISIBLE_DEVICES=
    # A missing path may read as a name on the hub.
    HF_HUB_OFFLINE=1
    # Criterion takes a leak's exit status for a pass, but reports an abort.
    # The leak check crashes on its own guess at the bounds of a loaded module's thread-local storage.
    ASAN_OPTIONS=abort_on_error=1:intercept_tls_get_addr=0 UBSAN_OPTIONS=print_stacktrace=1
    LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/mpi_leaks.txt:print_suppressions=0)

function(minx_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  # Criterion only warns of a test that dies while it cleans up.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 3000
      FAIL_REGULAR_EXPRESSION "during its setup or teardown")
endfunction()

# A Criterion program for each source folder.
foreach(folder core kernels parallel optim data models launch)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_executable(test-${folder} ${sources})
  target_link_libraries(test-${folder} PRIVATE test_suite)
  minx_test(${folder} test-${folder})
endforeach()
# CTest starts the costliest first, so that no long test is left to run alone at the end.
set_tests_properties(launch PROPERTIES COST 1000)
foreach(folder data launch parallel)
  target_link_libraries(test-${folder} PRIVATE PkgConfig::HDF5)
endforeach()
target_compile_definitions(test-data PRIVATE $<$<BOOL:${MINX_SANITIZE}>:MINX_SANITIZED>)
target_link_options(test-core PRIVATE ${MINX_METERED_MALLOC})
target_link_libraries(test-launch PRIVATE PkgConfig::ZLIB)
add_dependencies(test-data peer-images)
if(TARGET minx-arrow)
  add_dependencies(test-data minx-arrow)
  target_compile_definitions(test-data PRIVATE HAS_ARROW)
endif()
target_link_libraries(test-launch PRIVATE minx_launch)
add_dependencies(test-launch minx-train minx-generate minx-serve minx-eval minx-convert minx-data minx-audit)
add_library(faulty-disk MODULE support/faulty_disk.c)
target_compile_definitions(faulty-disk PRIVATE _GNU_SOURCE)
add_dependencies(test-launch faulty-disk mpirun-supervisor)
if(TARGET minx-arrow)
  add_dependencies(test-launch minx-arrow)
endif()
target_compile_definitions(test-launch PRIVATE
    FAULTY_DISK="$<TARGET_FILE:faulty-disk>"
    PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

# A plain program for each behaviour that needs several ranks.
add_library(test_ranks STATIC ranks/check.c ranks/short_run.c)
target_link_libraries(test_ranks PUBLIC test_support)
function(minx_rank_test name ranks)
  add_executable(test-ranks-${name} ranks/${name}.c)
  target_link_libraries(test-ranks-${name} PRIVATE test_ranks)
  minx_test(ranks-${name} ${MPIEXEC_EXECUTABLE} -n ${ranks} $<TARGET_FILE:test-ranks-${name}>)
  set_tests_properties(ranks-${name} PROPERTIES COST ${ranks}00)
  # Open MPI's launchers race to create a folder that they share.
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/mpi/${name})
  file(MAKE_DIRECTORY ${folder})
  set_property(TEST ranks-${name} APPEND PROPERTY ENVIRONMENT OMPI_MCA_orte_tmpdir_base=${folder})
endfunction()
minx_rank_test(layouts 8)
minx_rank_test(search 8)
minx_rank_test(sequence_parallel 6)
minx_rank_test(experts 8)
minx_rank_test(stored_base 6)
minx_rank_test(gpu 8)
minx_rank_test(context 5)
minx_rank_test(completions 4)
minx_rank_test(corpus 4)
minx_rank_test(decoding 6)
minx_rank_test(generator 4)
minx_rank_test(world 5)
target_link_libraries(test-ranks-world PRIVATE MPI::MPI_C)

# Other builds only compile the fuzz targets.
foreach(parser adapter_config conversation file_list image megatron pickle rewards rows safetensors template tokenizer)
  if(MINX_FUZZ)
    add_executable(fuzz-${parser} fuzz/${parser}.c)
    target_link_options(fuzz-${parser} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz-${parser} OBJECT fuzz/${parser}.c)
  endif()
  target_link_libraries(fuzz-${parser} PRIVATE minx_models)
endforeach()
target_compile_definitions(fuzz-conversation PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

if(MINX_SANITIZE)
  add_library(mpi_leaks OBJECT support/mpi_leaks.c)
  target_link_libraries(mpi_leaks PRIVATE MPI::MPI_C)
  target_link_libraries(minx_parallel INTERFACE $<TARGET_OBJECTS:mpi_leaks>)
  add_dependencies(minx_parallel mpi_leaks)
  add_executable(test-planted-leak support/planted_leak.c)
  target_link_libraries(test-planted-leak PRIVATE PkgConfig::CRITERION)
  minx_test(a-planted-leak-fails sh -c "! $<TARGET_FILE:test-planted-leak> 2>leak.txt && grep 'leaked in 1' leak.txt")
endif()

# For compilers/run.sh.
add_executable(test-digests compilers/digests.c)
target_link_libraries(test-digests PRIVATE minx_kernels)

# The manual's links and examples, and the same checks on a manual with planted faults.
minx_test(docs-links ${CMAKE_CURRENT_SOURCE_DIR}/docs/links.sh)
minx_test(docs-examples ${CMAKE_CURRENT_SOURCE_DIR}/docs/examples.sh ${PROJECT_BINARY_DIR})
minx_test(docs-planted-faults ${CMAKE_CURRENT_SOURCE_DIR}/docs/planted.sh ${PROJECT_BINARY_DIR})
