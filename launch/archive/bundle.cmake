# Run by CPack on the staged install: adds the benchmarks, Open MPI, the libraries that anything there needs, and their
# notices.
cmake_policy(VERSION 3.22)

# Runs a command that must succeed, and gives its output.
function(command_output result)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${output}" PARENT_SCOPE)
endfunction()

# Copies a file of this system, following links, and remembers it for the notices.
function(file_bundle source folder)
  cmake_path(GET source FILENAME name)
  file(REAL_PATH "${source}" source)
  file(MAKE_DIRECTORY "${folder}")
  file(COPY_FILE "${source}" "${folder}/${name}")
  set_property(GLOBAL APPEND PROPERTY bundled_files "${source}")
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/openmpi.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/libraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/notices.cmake)

set(root "${CPACK_TEMPORARY_DIRECTORY}")
# Apache Arrow would almost double the archive, and no Debian package vouches for its libraries' licences.
file(GLOB arrow "${root}/lib/minx/*arrow.so*" "${root}/lib/minx/libparquet.so*" "${root}/${CPACK_MINX_DOCDIR}/*.arrow")
foreach(file IN LISTS arrow)
  file(REMOVE "${file}")
endforeach()
file(COPY "${CPACK_MINX_SOURCE}/benchmarks" DESTINATION "${root}/${CPACK_MINX_DATADIR}/minx" PATTERN __pycache__ EXCLUDE)
configure_file("${CMAKE_CURRENT_LIST_DIR}/NOTICE" "${root}/${CPACK_MINX_DOCDIR}/NOTICE.bundled" COPYONLY
  NO_SOURCE_PERMISSIONS)
openmpi_bundle("${root}")
libraries_bundle("${root}")
get_property(bundled_files GLOBAL PROPERTY bundled_files)
notices_write("${root}/${CPACK_MINX_DOCDIR}/bundled" ${bundled_files})
