# Read by CPack once it knows its generator, so that one build serves both the package and the archive.
if(CPACK_GENERATOR STREQUAL "DEB")
  include(${CMAKE_CURRENT_LIST_DIR}/package.cmake)
elseif(CPACK_GENERATOR STREQUAL "TGZ")
  include(${CMAKE_CURRENT_LIST_DIR}/../archive/archive.cmake)
endif()
