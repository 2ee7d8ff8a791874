# What is installed beside the programs, and how CPack packs it all: as a Debian package, or as the portable archive.

# The quick start trains on the source tree, which is not installed.
install(DIRECTORY recipes DESTINATION ${CMAKE_INSTALL_DATADIR}/minx PATTERN quickstart.yaml EXCLUDE)
install(DIRECTORY launch/cluster DESTINATION ${CMAKE_INSTALL_DATADIR}/minx)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md LICENSE NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR})

# The manual links to these folders by their places in the source tree.
foreach(folder recipes launch/cluster)
  cmake_path(GET folder FILENAME name)
  cmake_path(GET folder PARENT_PATH parent)
  file(RELATIVE_PATH target ${CMAKE_INSTALL_FULL_DOCDIR}/${parent} ${CMAKE_INSTALL_FULL_DATADIR}/minx/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
  file(CREATE_LINK ${target} ${PROJECT_BINARY_DIR}/links/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/links/${name} DESTINATION ${CMAKE_INSTALL_DOCDIR}/${parent})
endforeach()

# Only variables named CPACK_* reach the scripts that CPack runs.
set(CPACK_MINX_SOURCE ${PROJECT_SOURCE_DIR})
set(CPACK_MINX_SUPERVISOR ${PROJECT_BINARY_DIR}/libexec/mpirun-supervisor)
set(CPACK_MINX_BINDIR ${CMAKE_INSTALL_BINDIR})
set(CPACK_MINX_DATADIR ${CMAKE_INSTALL_DATADIR})
set(CPACK_MINX_DOCDIR ${CMAKE_INSTALL_DOCDIR})
set(CPACK_MINX_COMPILER ${CMAKE_C_COMPILER})
set(CPACK_MINX_MULTIARCH ${CMAKE_LIBRARY_ARCHITECTURE})
set(CPACK_MINX_PROCESSOR ${CMAKE_SYSTEM_PROCESSOR})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The MINX project" CACHE STRING "The Maintainer field of the Debian package")
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/generator.cmake)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
