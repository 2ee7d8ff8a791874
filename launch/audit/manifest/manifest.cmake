# What minx-audit manifest prints is compiled in: the tables, and the kernels' definitions as the sources have them.

minx_embed(launch/audit/manifest yaml launch/audit/manifest/tables.h)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*/*.c kernels/*/*.cu)
set(definitions ${PROJECT_BINARY_DIR}/generated/launch/audit/manifest/definitions.h)
add_custom_command(OUTPUT ${definitions} DEPENDS ${kernel_sources} ${CMAKE_CURRENT_LIST_DIR}/definitions.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${definitions}
    -P ${CMAKE_CURRENT_LIST_DIR}/definitions.cmake)
target_sources(minx-audit PRIVATE ${definitions})
