# How gpulog's own targets are compiled. None of it reaches a project that uses the library.
include_guard(GLOBAL)

option(GPULOG_WERROR "Treat warnings as errors" OFF)
set(GPULOG_SANITIZE "" CACHE STRING "Sanitizers for host code, as in address,undefined")

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_program(GPULOG_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
  set(GPULOG_NVCC ${CMAKE_CUDA_COMPILER} CACHE FILEPATH "" FORCE)
endif()
if(GPULOG_NVCC)
  option(GPULOG_WITH_CUDA "Build the device code" ON)
else()
  option(GPULOG_WITH_CUDA "Build the device code" OFF)
endif()
if(GPULOG_WITH_CUDA)
  file(REAL_PATH ${GPULOG_NVCC} nvcc)
  cmake_path(SET root NORMALIZE ${nvcc}/../..)
  set(GPULOG_CUDA_ROOT ${root} CACHE INTERNAL "")
else()
  message(STATUS "gpulog: building without nvcc, so sessions will be host-only")
endif()

function(gpulog_configure target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CUDA_STANDARD 17 POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON BUILD_RPATH_USE_ORIGIN ON
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
  set(warnings -Wall -Wextra -Wconversion -Wshadow)
  if(GPULOG_WERROR)
    list(APPEND warnings -Werror)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:SHELL:-Werror all-warnings>")
  endif()
  list(JOIN warnings "," for_nvcc)
  # GCC 12 gives false restrict warnings for std::string.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${warnings};-Wno-missing-field-initializers;-ffunction-sections>"
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${for_nvcc}>")
  if(GPULOG_SANITIZE)
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${GPULOG_SANITIZE};-fno-sanitize-recover=all>")
    target_link_options(${target} PRIVATE -fsanitize=${GPULOG_SANITIZE})
  endif()
endfunction()

# Compiles `kernels` for every major architecture that nvcc knows, and has `embedder` include the result.
function(gpulog_embed_kernels target kernels embedder)
  set(binary ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  execute_process(COMMAND ${GPULOG_NVCC} --list-gpu-arch OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(FILTER known INCLUDE REGEX "^(70|75|80|90|[1-9][0-9]0)$")
  list(SORT known COMPARE NATURAL)
  list(GET known 0 oldest)
  list(TRANSFORM known REPLACE "(.+)" "-gencode=arch=compute_\\1,code=sm_\\1")
  add_custom_command(OUTPUT ${binary}
    COMMAND ${GPULOG_NVCC} -std=c++17 --threads 0 -fatbin -Xfatbin=-compress-all -Wno-deprecated-gpu-targets ${known}
      -gencode=arch=compute_${oldest},code=compute_${oldest} -I${CMAKE_CURRENT_SOURCE_DIR}/include
      -MD -MF ${binary}.d ${CMAKE_CURRENT_SOURCE_DIR}/${kernels} -o ${binary}
    DEPENDS ${kernels} DEPFILE ${binary}.d VERBATIM)
  target_sources(${target} PRIVATE ${binary})
  set_source_files_properties(${embedder} PROPERTIES
    OBJECT_DEPENDS ${binary} COMPILE_DEFINITIONS GPULOG_KERNELS_FILE="${binary}")
endfunction()
