# Stages the licence notices of the Debian packages that the bundled files came from.

function(package_find result file)
  # /lib is a link to /usr/lib, and dpkg knows each file under just one of the two.
  string(REGEX REPLACE "^/usr/" "/" alias "${file}")
  execute_process(COMMAND dpkg-query --search "${file}" "${alias}" OUTPUT_VARIABLE owners ERROR_QUIET)
  if(NOT owners MATCHES "(^|\n)([a-z0-9+.-]+(:[a-z0-9]+)?): /")
    message(FATAL_ERROR "The archive would hold ${file}, which no package owns, so its licence is unknown")
  endif()
  set(${result} "${CMAKE_MATCH_2}" PARENT_SCOPE)
endfunction()

function(notices_write folder)
  set(packages)
  foreach(file IN LISTS ARGN)
    package_find(package "${file}")
    list(APPEND packages "${package}")
  endforeach()
  list(REMOVE_DUPLICATES packages)

  # The notices refer to these for the full texts.
  file(COPY /usr/share/common-licenses DESTINATION "${folder}")
  foreach(package IN LISTS packages)
    string(REGEX REPLACE ":.*" "" name "${package}")
    file(COPY_FILE "/usr/share/doc/${name}/copyright" "${folder}/${name}.copyright")
  endforeach()
  set(address [[https://snapshot.debian.org/package/${source:Package}/${source:Version}/]])
  set(columns [[${Package}\t${source:Package}\t${source:Version}\t]])
  command_output(table dpkg-query --show "--showformat=${columns}${address}\\n" ${packages})
  file(WRITE "${folder}/packages.tsv" "package\tsource\tversion\tsource_address\n${table}\n")
endfunction()
