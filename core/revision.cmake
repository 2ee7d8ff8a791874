# Run before every build: writes the revision of the tree at SOURCE into the header OUTPUT, if that has changed.
# Usage: cmake -DSOURCE=FOLDER -DOUTPUT=FILE -P revision.cmake
cmake_policy(VERSION 3.22)

# The lines that git prints, or nothing if it fails or is missing.
function(git_lines result)
  execute_process(COMMAND git --no-optional-locks -c core.quotePath=false ${ARGN} WORKING_DIRECTORY "${SOURCE}"
    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    set(output "")
  endif()
  string(REPLACE "\n" ";" output "${output}")
  set(${result} "${output}" PARENT_SCOPE)
endfunction()

set(revision NULL)
set(changes NULL)
git_lines(commit rev-parse --verify HEAD)
# A copy that was unpacked inside some other repository has no revision.
git_lines(own ls-files -- core/revision.cmake)
if(commit AND own)
  set(revision "\"${commit}\"")
  git_lines(edited diff --name-only --no-renames --relative HEAD)
  # Of the files that git does not know, only those in the sources' folders can reach a program.
  git_lines(added ls-files --others --exclude-standard -- core data kernels launch models optim parallel recipes/hardware)
  list(FILTER added INCLUDE REGEX "\\.(c|cc|cu|cuh|h|yaml)$")
  set(paths ${edited} ${added})
  list(SORT paths)
  foreach(path IN LISTS paths)
    set(content absent)
    if(EXISTS "${SOURCE}/${path}" AND NOT IS_DIRECTORY "${SOURCE}/${path}")
      file(SHA256 "${SOURCE}/${path}" content)
    endif()
    string(APPEND listing "${content} ${path}\n")
  endforeach()
  if(DEFINED listing)
    string(SHA256 digest "${listing}")
    set(changes "\"${digest}\"")
  endif()
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "#define MINX_REVISION ${revision}\n#define MINX_CHANGES ${changes}\n")
