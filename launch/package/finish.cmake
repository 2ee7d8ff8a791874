# Run by CPack on the staged install: makes it what Debian expects of a package.
cmake_policy(VERSION 3.22)

# Without it, CPack would only warn, and make a package that depends on no library.
find_program(shlibdeps dpkg-shlibdeps)
if(NOT shlibdeps)
  message(FATAL_ERROR "The package needs dpkg-shlibdeps: install dpkg-dev and file, or run launch/package/build.sh")
endif()

set(root "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}")

# Every library comes from a package, so the loader's own search finds it. Only Arrow's lie beside their module.
file(GLOB binaries "${root}/${CPACK_MINX_BINDIR}/*" "${root}/lib/minx/*.so")
list(FILTER binaries EXCLUDE REGEX "/minx-arrow\\.so$")
foreach(binary IN LISTS binaries)
  file(RPATH_REMOVE FILE "${binary}")
endforeach()

# Minimal systems drop all of a package's documents but this one, so it holds the notices too.
set(docs "${root}/${CPACK_MINX_DOCDIR}")
file(GLOB notices "${docs}/NOTICE*" "${docs}/LICENSE.*")
file(WRITE "${docs}/copyright" "The text of MINX's licence is in /usr/share/common-licenses/Apache-2.0.\n")
foreach(notice IN LISTS notices)
  file(READ "${notice}" text)
  file(APPEND "${docs}/copyright" "\n${text}")
endforeach()
file(CHMOD "${docs}/copyright" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
