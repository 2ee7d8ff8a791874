# Stages every library that the staged programs and modules need, and has each of them look there first.

set(glibc_libraries "^ld-linux" "^lib(anl|c|dl|m|mvec|pthread|resolv|rt|util)\\.so")
set(nvidia_libraries "^lib(cublas|cuda|cudnn|nccl|nvidia-|nvJitLink|nvrtc)")

# A process holds one library of each name, and the host's NCCL and cuBLAS may need a newer C++ runtime than ours. So
# the search reaches our copy only after links to where hosts keep theirs; the loader passes over a dead link.
set(host_first_libraries "^lib(gcc_s|stdc\\+\\+)\\.so")
set(host_folder_multiarch /usr/lib/${CPACK_MINX_MULTIARCH})
set(host_folder_lib64 /usr/lib64)
set(search_order bundled host/multiarch host/lib64 fallback)

function(binaries_find result root)
  file(GLOB_RECURSE files "${root}/*")
  set(binaries)
  foreach(file IN LISTS files)
    if(NOT IS_SYMLINK "${file}")
      file(READ "${file}" magic LIMIT 4 HEX)
      if(magic STREQUAL "7f454c46")
        list(APPEND binaries "${file}")
      endif()
    endif()
  endforeach()
  set(${result} "${binaries}" PARENT_SCOPE)
endfunction()

function(library_bundle library home)
  cmake_path(GET library FILENAME name)
  if(NOT name MATCHES "${host_first_libraries}")
    file_bundle("${library}" "${home}/bundled")
    return()
  endif()
  file_bundle("${library}" "${home}/fallback")
  foreach(kind multiarch lib64)
    file(MAKE_DIRECTORY "${home}/host/${kind}")
    file(CREATE_LINK "${host_folder_${kind}}/${name}" "${home}/host/${kind}/${name}" SYMBOLIC)
  endforeach()
endfunction()

# RPATH outranks LD_LIBRARY_PATH, which on GPU hosts often leads to another Open MPI. RUNPATH would not.
function(search_path_set binary home)
  cmake_path(GET binary PARENT_PATH folder)
  cmake_path(RELATIVE_PATH home BASE_DIRECTORY "${folder}")
  list(TRANSFORM search_order PREPEND "$ORIGIN/${home}/" OUTPUT_VARIABLE path)
  list(JOIN path ":" path)
  command_output(ignored patchelf --remove-rpath "${binary}")
  command_output(ignored patchelf --force-rpath --set-rpath "${path}" "${binary}")
endfunction()

function(libraries_bundle root)
  set(home "${root}/lib/minx")
  binaries_find(binaries "${root}")
  file(GET_RUNTIME_DEPENDENCIES MODULES ${binaries} RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES ${glibc_libraries} ${nvidia_libraries})
  # No file names this one: glibc opens it when a thread exits early or a backtrace is printed.
  command_output(unwinder "${CPACK_MINX_COMPILER}" -print-file-name=libgcc_s.so.1)
  foreach(library IN LISTS libraries unwinder)
    library_bundle("${library}" "${home}")
  endforeach()

  binaries_find(binaries "${root}")
  foreach(binary IN LISTS binaries)
    search_path_set("${binary}" "${home}")
  endforeach()
endfunction()
