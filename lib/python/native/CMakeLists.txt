# The part of gpulog.torch that runs at each call of a module. One binary serves every Python from 3.9 on.
find_package(Python3 3.9 COMPONENTS Interpreter Development.Module)
if(NOT Python3_Development.Module_FOUND)
  message(STATUS "gpulog: no Python headers, so no gpulog.torch")
  return()
endif()
add_library(gpulog-watcher MODULE module.cpp tensor_reader.cpp watch.cpp)
gpulog_configure(gpulog-watcher)
set_target_properties(gpulog-watcher PROPERTIES
  PREFIX "" OUTPUT_NAME _watcher.abi3 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/gpulog INSTALL_RPATH "$ORIGIN/..")
target_compile_definitions(gpulog-watcher PRIVATE Py_LIMITED_API=0x03090000)
target_include_directories(gpulog-watcher PRIVATE ../../src)
target_link_libraries(gpulog-watcher PRIVATE gpulog::gpulog Python3::Module)
