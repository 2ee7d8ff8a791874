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

option(MINX_ARCHIVE "Have CPack make an archive that holds mpirun and the libraries, and no Debian package" OFF)
if(MINX_ARCHIVE)
  include(launch/archive/archive.cmake)
else()
  include(launch/package/package.cmake)
endif()
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
