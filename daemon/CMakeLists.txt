# gpulogd, and the gpulog tool.
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(spdlog REQUIRED)
find_path(GPULOG_TOML_DIR toml++/toml.h REQUIRED)
find_file(GPULOG_DYGRAPHS dygraph.min.js PATH_SUFFIXES share/javascript/dygraphs REQUIRED
  DOC "dygraph.min.js of dygraphs 2, which Debian has in libjs-dygraphs")
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

add_library(gpulog_json STATIC control/json.cpp)
gpulog_configure(gpulog_json)
target_link_libraries(gpulog_json PUBLIC Boost::headers)

# What both programs know of log files, of runs, and of the page.
add_library(gpulog_logs STATIC
  digest/digest.cpp digest/history.cpp digest/troubles.cpp digest/verdict.cpp
  logs/line_reader.cpp logs/log_names.cpp logs/unpacker.cpp logs/zstd.cpp
  page/page_data.cpp page/page_files.cpp
  saved/json_object.cpp saved/line_filter.cpp saved/line_parser.cpp saved/saved_file.cpp saved/saved_logs.cpp
  saved/table.cpp saved/times.cpp)
gpulog_configure(gpulog_logs)
target_include_directories(gpulog_logs PUBLIC .)
target_link_libraries(gpulog_logs PUBLIC gpulog_core gpulog_json PkgConfig::zstd PRIVATE ZLIB::ZLIB)
file(GLOB page CONFIGURE_DEPENDS page/files/*)
set_source_files_properties(page/page_files.cpp PROPERTIES OBJECT_DEPENDS "${page};${GPULOG_DYGRAPHS}"
  COMPILE_DEFINITIONS "GPULOG_PAGE_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}/page/files\";GPULOG_DYGRAPHS=\"${GPULOG_DYGRAPHS}\"")

add_library(gpulog_daemon STATIC
  attach/fd_store.cpp attach/pipeline.cpp attach/producer.cpp attach/producers.cpp attach/quotas.cpp
  attach/user_names.cpp
  config/config.cpp config/rules.cpp config/table_reader.cpp
  control/control_server.cpp control/relay.cpp control/status.cpp
  digest/digest_sinks.cpp digest/digests.cpp
  http/callers.cpp http/http_server.cpp http/page_routes.cpp
  logs/log_file.cpp logs/log_files.cpp logs/log_router.cpp logs/log_set.cpp logs/step_thinning.cpp logs/tail_hub.cpp
  prometheus/daemon_metrics.cpp prometheus/exporter.cpp prometheus/job_samples.cpp
  service/diagnostics.cpp service/private_run.cpp service/service.cpp service/unix_listener.cpp)
gpulog_configure(gpulog_daemon)
# GCC 12 does not see that the allocator of Asio's coroutines has a matching delete.
set_source_files_properties(control/control_server.cpp control/relay.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-mismatched-new-delete>)
target_include_directories(gpulog_daemon PUBLIC ${GPULOG_TOML_DIR})
target_compile_definitions(gpulog_daemon PUBLIC SPDLOG_FMT_EXTERNAL SPDLOG_PREVENT_CHILD_FD)
target_link_libraries(gpulog_daemon PUBLIC
  gpulog_logs gpulog_json OpenSSL::SSL PkgConfig::prometheus PkgConfig::systemd)

add_executable(gpulogd main.cpp)
gpulog_configure(gpulogd)
target_link_libraries(gpulogd PRIVATE gpulog_daemon CLI11::CLI11)

add_executable(gpulog_tool
  cli/client.cpp cli/doctor.cpp cli/export.cpp cli/main.cpp cli/programs.cpp cli/report.cpp cli/run.cpp
  cli/status.cpp cli/tail.cpp cli/trace.cpp)
gpulog_configure(gpulog_tool)
set_target_properties(gpulog_tool PROPERTIES OUTPUT_NAME gpulog)
target_link_libraries(gpulog_tool PRIVATE gpulog_logs gpulog_json CLI11::CLI11)
