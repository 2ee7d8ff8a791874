# The Debian package (docs/reference/installing.md). CPack stages an ordinary install, and finish.cmake then readies it.

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
# xz is slow on the 50 MB of Arrow's libraries.
set(CPACK_DEBIAN_COMPRESSION_TYPE gzip)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION [[
MINX trains, serves and audits language and vision models on CPUs and GPUs,
with data, tensor, pipeline and context parallelism. In exact numerics, a
recipe gives the same bits on any number of ranks, threads and devices.

To begin, read /usr/share/doc/minx/README.md.]])

# NVIDIA's driver, cuBLAS and NCCL are opened only when a GPU is used, so nothing here can come to depend on them.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, ca-certificates")

set(CPACK_STRIP_FILES ON)
# The packer's umask must not decide who can enter /usr/bin.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/finish.cmake)
