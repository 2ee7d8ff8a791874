# Stages Open MPI 4's launcher, with its plug-ins and messages and those of PMIx, where environment.sh expects them.

# Network fabrics need the host's drivers, and netlink would load a libnl ahead of the one that those drivers use.
set(fabric_plugins "_(ucx|uct|ofi|openib|psm2?|netlink)\\.so$")
set(openshmem_plugins "/mca_(atomic|memheap|scoll|spml|sshmem)_")

function(openmpi_folder result name)
  command_output(line ompi_info --parsable --path ${name})
  string(REGEX REPLACE "^path:${name}:" "" folder "${line}")
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

function(matches_bundle pattern folder)
  file(GLOB files "${pattern}")
  list(FILTER files EXCLUDE REGEX "${fabric_plugins}|${openshmem_plugins}")
  if(NOT files)
    message(FATAL_ERROR "The archive needs Open MPI 4 as Debian 12 packages it, and nothing here matches ${pattern}")
  endif()
  foreach(file IN LISTS files)
    file_bundle("${file}" "${folder}")
  endforeach()
endfunction()

function(openmpi_bundle root)
  set(home "${root}/lib/minx/openmpi")
  openmpi_folder(programs bindir)
  openmpi_folder(plugins pkglibdir)
  openmpi_folder(messages pkgdatadir)
  command_output(pmix pkg-config --variable=prefix pmix)

  matches_bundle("${programs}/orterun" "${home}/libexec")
  matches_bundle("${programs}/orted" "${home}/libexec")
  file(COPY "${CPACK_MINX_SUPERVISOR}" DESTINATION "${home}/libexec")
  matches_bundle("${plugins}/mca_*.so" "${home}/plugins")
  matches_bundle("${messages}/help-*.txt" "${home}/messages")
  matches_bundle("${pmix}/lib/pmix/*.so" "${home}/pmix/plugins")
  matches_bundle("${pmix}/share/pmix/help-*.txt" "${home}/pmix/messages")

  set(scripts "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  file(COPY "${scripts}/environment.sh" "${scripts}/orted.sh" "${scripts}/mpirun.sh" DESTINATION "${home}")
  file(CREATE_LINK ../lib/minx/openmpi/mpirun.sh "${root}/bin/mpirun" SYMBOLIC)
endfunction()
