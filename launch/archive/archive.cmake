# The portable archive (docs/reference/installing.md). CPack stages an ordinary install, and bundle.cmake then completes it.

set(CPACK_PACKAGE_FILE_NAME minx-${CPACK_PACKAGE_VERSION}-linux-${CPACK_MINX_PROCESSOR})
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)
