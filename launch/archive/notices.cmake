# Stages the licence notices of the Debian packages that the bundled files came from.

# One query serves all the files, since each reads the whole of dpkg's database.
function(packages_find result)
  # /lib is a link to /usr/lib, and dpkg knows each file under just one of the two.
  list(TRANSFORM ARGN REPLACE "^/usr/" "/" OUTPUT_VARIABLE aliases)
  execute_process(COMMAND dpkg-query --search ${ARGN} ${aliases} OUTPUT_VARIABLE owners ERROR_QUIET)
  string(REPLACE "\n" ";" owners "${owners}")
  foreach(line IN LISTS owners)
    if(line MATCHES "^([a-z0-9+.-]+(:[a-z0-9]+)?): (/usr)?(/.*)")
      set("owner ${CMAKE_MATCH_4}" "${CMAKE_MATCH_1}")
    endif()
  endforeach()

  set(packages)
  foreach(file alias IN ZIP_LISTS ARGN aliases)
    set(owner "owner ${alias}")
    if(NOT DEFINED "${owner}")
      message(FATAL_ERROR "The archive would hold ${file}, which no package owns, so its licence is unknown")
    endif()
    list(APPEND packages "${${owner}}")
  endforeach()
  list(REMOVE_DUPLICATES packages)
  set(${result} "${packages}" PARENT_SCOPE)
endfunction()

function(notices_write folder)
  packages_find(packages ${ARGN})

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
