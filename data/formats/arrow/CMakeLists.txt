# The module that reads Parquet and Arrow files. It links an installed Apache Arrow, or else the libraries in the
# pyarrow wheel that launch/setup.sh unpacks, which are then installed beside it.

set(MINX_ARROW_WHEEL ${PROJECT_SOURCE_DIR}/build/arrow CACHE PATH "Where a pyarrow wheel is unpacked")
pkg_check_modules(ARROW QUIET IMPORTED_TARGET parquet>=21)
file(GLOB wheel_libraries CONFIGURE_DEPENDS
  ${MINX_ARROW_WHEEL}/pyarrow/libarrow.so.* ${MINX_ARROW_WHEEL}/pyarrow/libparquet.so.*)
if(NOT ARROW_FOUND AND NOT wheel_libraries)
  message(WARNING "Without Apache Arrow, this build will not read Parquet or Arrow files; see docs/reference/installing.md")
  return()
endif()

add_library(minx-arrow MODULE module.cc)
set_target_properties(minx-arrow PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/minx
  CXX_STANDARD 20 CXX_EXTENSIONS OFF CXX_VISIBILITY_PRESET hidden)
# Arrow's own code does the heavy work, and its headers take long to optimise further.
target_compile_options(minx-arrow PRIVATE ${MINX_SOURCE_WARNINGS} -O1)
install(TARGETS minx-arrow LIBRARY DESTINATION lib/minx)

if(ARROW_FOUND)
  target_link_libraries(minx-arrow PRIVATE PkgConfig::ARROW)
  set_target_properties(minx-arrow PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  return()
endif()

target_include_directories(minx-arrow SYSTEM PRIVATE ${MINX_ARROW_WHEEL}/pyarrow/include)
target_link_libraries(minx-arrow PRIVATE ${wheel_libraries})
set_target_properties(minx-arrow PROPERTIES INSTALL_RPATH $ORIGIN)
install(FILES ${wheel_libraries} DESTINATION lib/minx)
foreach(notice LICENSE NOTICE)
  file(GLOB text ${MINX_ARROW_WHEEL}/pyarrow-*.dist-info/licenses/${notice}.txt)
  install(FILES ${text} DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME ${notice}.arrow)
endforeach()
