# Writes a header with a row for each kernel's definition in each back end's folder: its file, and what its body calls.
# Usage: cmake -DSOURCE=FOLDER -DOUTPUT=FILE -P definitions.cmake
cmake_policy(VERSION 3.22)

file(GLOB files RELATIVE "${SOURCE}" "${SOURCE}/kernels/*/*.c" "${SOURCE}/kernels/*/*.cu")
foreach(file IN LISTS files)
  file(READ "${SOURCE}/${file}" text)
  while(text MATCHES "\nvoid (reference_|cuda_|VECTOR_NAME\\()([a-z0-9_]+)\\)?\\(Backend [^{]*{(.*)")
    set(name ${CMAKE_MATCH_2})
    set(text "${CMAKE_MATCH_3}")
    string(FIND "${text}" "\n}\n" end)
    string(SUBSTRING "${text}" 0 ${end} body)
    string(REGEX MATCHALL "[a-z0-9_]+\\)?\\(" calls "${body}")
    list(JOIN calls " " calls)
    string(APPEND rows "{\"${name}\", \"${file}\", \" ${calls}\"},\n")
  endwhile()
endforeach()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "${rows}")
