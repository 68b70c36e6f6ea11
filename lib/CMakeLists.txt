# libgpulog: all that a program needs to produce records. This directory builds on its own.
cmake_minimum_required(VERSION 3.24)
project(libgpulog VERSION 0.1.0 LANGUAGES C CXX)
set(GPULOG_VERSION ${PROJECT_VERSION} CACHE INTERNAL "")

include(cmake/Toolchain.cmake)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(fmt 9 REQUIRED)

# What the library and the daemon share.
add_library(gpulog_core STATIC
  src/transport/cuda_driver.cpp
  src/transport/launcher.cpp
  src/transport/life_sign.cpp
  src/transport/protocol.cpp
  src/transport/shared_memory.cpp
  src/transport/socket.cpp
  src/reader/decode/instance_name.cpp
  src/reader/decode/message.cpp
  src/reader/decode/record.cpp
  src/reader/decode/ring.cpp
  src/reader/decode/site.cpp
  src/reader/decode/utf8.cpp
  src/reader/decode/value_text.cpp
  src/reader/drain/annotator.cpp
  src/reader/drain/commit_window.cpp
  src/reader/drain/drain.cpp
  src/reader/drain/feed.cpp
  src/reader/drain/heartbeat.cpp
  src/reader/sources/accounts.cpp
  src/reader/sources/event_source.cpp
  src/reader/sources/non_finite_table.cpp
  src/reader/sources/segment_view.cpp
  src/reader/sources/site_book.cpp
  src/reader/sources/source.cpp
  src/reader/sources/span_joiner.cpp
  src/reader/sources/step_frontier.cpp
  src/reader/sources/step_sites.cpp
  src/reader/sources/step_source.cpp
  src/reader/sources/step_watch.cpp
  src/reader/sources/wait_watch.cpp
  src/sinks/collector.cpp
  src/sinks/lines/json_format.cpp
  src/sinks/lines/line_sink.cpp
  src/sinks/lines/text_format.cpp
  src/sinks/output/device.cpp
  src/sinks/output/gzip.cpp
  src/sinks/output/notice.cpp
  src/sinks/output/output.cpp
  src/sinks/series/gpu_time.cpp
  src/sinks/series/job_series.cpp
  src/sinks/series/kernel_report.cpp
  src/sinks/series/registry.cpp
  src/sinks/series/series.cpp
  src/sinks/series/series_sink.cpp
  src/sinks/series/summary.cpp
  src/sinks/trace/region_table.cpp
  src/sinks/trace/trace.cpp
  src/sinks/trace/trace_events.cpp
  src/sinks/trace/trace_file.cpp
  src/sinks/trace/trace_sink.cpp
  src/sinks/trace/trace_stream.cpp)
gpulog_configure(gpulog_core)
target_include_directories(gpulog_core PUBLIC include src)
target_compile_definitions(gpulog_core PUBLIC GPULOG_VERSION="${GPULOG_VERSION}")
# What is shipped needs no libfmt. A sanitizer's build is not shipped, and many of its files compile twice as fast with it.
set(fmt_target fmt::fmt-header-only)
if(GPULOG_SANITIZE)
  set(fmt_target fmt::fmt)
endif()
target_link_libraries(gpulog_core PUBLIC ${fmt_target} Threads::Threads ${CMAKE_DL_LIBS} PRIVATE ZLIB::ZLIB)

add_library(gpulog SHARED
  src/producer/api/c_api.cpp
  src/producer/api/run_time_site.cpp
  src/producer/api/site_api.cpp
  src/producer/api/timing.cpp
  src/producer/api/trace_api.cpp
  src/producer/gpu/device_labels.cpp
  src/producer/gpu/gpu.cpp
  src/producer/gpu/modules.cpp
  src/producer/gpu/workspaces.cpp
  src/producer/link/connection.cpp
  src/producer/link/link.cpp
  src/producer/link/local_reader.cpp
  src/producer/link/rescue_file.cpp
  src/producer/rings/event_ring.cpp
  src/producer/rings/patience.cpp
  src/producer/rings/segment.cpp
  src/producer/rings/step_plan.cpp
  src/producer/rings/step_ring.cpp
  src/producer/rings/thread_places.cpp
  src/producer/rings/wait_tables.cpp src/producer/rings/writer_side.cpp
  src/producer/session/control_thread.cpp
  src/producer/session/dismissal.cpp
  src/producer/session/fork.cpp
  src/producer/session/session_core.cpp
  src/producer/session/sessions.cpp
  src/producer/session/settings.cpp
  src/producer/session/unheard.cpp
  src/producer/trace/local_traces.cpp
  src/producer/trace/mark_writer.cpp
  src/producer/trace/tracer.cpp
  src/producer/trace/track_reader.cpp
  src/producer/watch/tensors.cpp
  src/producer/watch/tripwire.cpp
  src/producer/watch/watch.cpp)
add_library(gpulog::gpulog ALIAS gpulog)
gpulog_configure(gpulog)
target_include_directories(gpulog PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(gpulog INTERFACE cxx_std_17)
target_link_libraries(gpulog PRIVATE gpulog_core)
# It is never unloaded, because its threads and its exit handler outlive whoever loaded it.
target_link_options(gpulog PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map LINKER:-z,nodelete LINKER:--gc-sections)
set_target_properties(gpulog PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

if(GPULOG_WITH_CUDA)
  gpulog_embed_kernels(gpulog src/producer/gpu/kernels.cu src/producer/gpu/gpu.cpp)
  find_path(GPULOG_NVTX_DIR nvtx3/nvToolsExt.h HINTS ${GPULOG_CUDA_ROOT} PATH_SUFFIXES include targets/x86_64-linux/include)
  if(GPULOG_NVTX_DIR)
    target_include_directories(gpulog SYSTEM PRIVATE ${GPULOG_NVTX_DIR})
    target_compile_definitions(gpulog PRIVATE GPULOG_HAS_NVTX)
  endif()
endif()

if(GPULOG_BUILD_TOOLS AND GPULOG_WITH_CUDA)
  find_path(GPULOG_CUPTI_DIR cupti.h HINTS ${GPULOG_CUDA_ROOT} PATH_SUFFIXES include extras/CUPTI/include)
  find_library(GPULOG_CUPTI cupti HINTS ${GPULOG_CUDA_ROOT} PATH_SUFFIXES lib64 lib extras/CUPTI/lib64)
  if(GPULOG_CUPTI_DIR AND GPULOG_CUPTI)
    add_library(gpulog-inject MODULE src/inject/inject.cpp src/inject/kernel_names.cpp)
    gpulog_configure(gpulog-inject)
    set_target_properties(gpulog-inject PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/gpulog)
    target_include_directories(gpulog-inject PRIVATE src)
    target_include_directories(gpulog-inject SYSTEM PRIVATE ${GPULOG_CUPTI_DIR} ${GPULOG_CUDA_ROOT}/include)
    target_link_libraries(gpulog-inject PRIVATE gpulog::gpulog ${GPULOG_CUPTI})
  else()
    message(STATUS "gpulog: no CUPTI, so no `gpulog run --kernels`")
  endif()
endif()

if(GPULOG_BUILD_TOOLS)
  add_subdirectory(python/native)
  add_subdirectory(examples)
endif()

include(cmake/Install.cmake)
