# A project of its own, since libFuzzer needs clang. scripts/fuzz builds and runs it.
cmake_minimum_required(VERSION 3.24)
project(gpulog-fuzz LANGUAGES C CXX)
find_package(Boost 1.81 REQUIRED CONFIG)
set(GPULOG_WITH_CUDA OFF CACHE BOOL "")
add_compile_options(-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
# fmt 9 cannot check its formats at compile time under a recent clang.
add_compile_definitions(FMT_CONSTEVAL=)
add_subdirectory(../../lib lib EXCLUDE_FROM_ALL)

set(of_lines digest/digest.cpp digest/history.cpp digest/troubles.cpp digest/verdict.cpp page/page_data.cpp
  saved/json_object.cpp saved/line_filter.cpp saved/line_parser.cpp saved/table.cpp saved/times.cpp)
list(TRANSFORM of_lines PREPEND ../../daemon/)
add_executable(fuzz-parsers parsers.cpp ${of_lines})
gpulog_configure(fuzz-parsers)
target_include_directories(fuzz-parsers PRIVATE .. ../../daemon)
target_link_libraries(fuzz-parsers PRIVATE gpulog_core Boost::headers)
target_link_options(fuzz-parsers PRIVATE -fsanitize=fuzzer,address,undefined)
