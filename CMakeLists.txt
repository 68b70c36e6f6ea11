cmake_minimum_required(VERSION 3.24)
project(gpulog LANGUAGES C CXX)

# A project that only produces records gets the library alone, and needs none of the daemon's dependencies.
option(GPULOG_BUILD_TOOLS "Build gpulogd, the gpulog tool and the demo" ${PROJECT_IS_TOP_LEVEL})
option(GPULOG_BUILD_TESTS "Build the tests and the benchmarks" OFF)

include(lib/cmake/Toolchain.cmake)
if(GPULOG_BUILD_TOOLS AND GPULOG_WITH_CUDA)
  set(CMAKE_CUDA_COMPILER ${GPULOG_NVCC} CACHE FILEPATH "")
  # Machine code for Hopper, and PTX that any GPU from Turing on can compile.
  set(CMAKE_CUDA_ARCHITECTURES "75-virtual;90-real" CACHE STRING "For the demo, the tests and the benchmarks")
  enable_language(CUDA)
endif()

add_subdirectory(lib)
if(GPULOG_BUILD_TOOLS)
  add_subdirectory(daemon)
  include(packaging/Packaging.cmake)
endif()
if(GPULOG_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
