# The portable archive (docs/archive.md). CPack stages an ordinary install, and bundle.cmake then completes it.

option(MINX_ARCHIVE "Have CPack make an archive that holds mpirun and the libraries" OFF)
if(NOT MINX_ARCHIVE)
  return()
endif()

install(DIRECTORY benchmarks DESTINATION ${CMAKE_INSTALL_DATADIR}/minx USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME NOTICE.bundled)

# Only variables named CPACK_* reach the script.
set(CPACK_MINX_COMPILER ${CMAKE_C_COMPILER})
set(CPACK_MINX_DOCDIR ${CMAKE_INSTALL_DOCDIR})
set(CPACK_MINX_MULTIARCH ${CMAKE_LIBRARY_ARCHITECTURE})
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME minx-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
