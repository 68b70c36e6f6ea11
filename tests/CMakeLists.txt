find_package(Threads REQUIRED)

# The producer that the Python tests drive. Without nvcc its scenarios compile as plain C++.
set(scenarios producer/messages.cu producer/misuse.cu producer/regions.cu producer/steps.cu producer/timing.cu)
add_executable(test-producer producer/main.cpp producer/host_waits.cpp ${scenarios})
gpulog_configure(test-producer)
target_link_libraries(test-producer PRIVATE gpulog::gpulog Threads::Threads ${CMAKE_DL_LIBS})
if(GPULOG_WITH_CUDA)
  add_library(test-specialised OBJECT producer/specialised.cu)
  add_library(test-separable STATIC producer/separable_callee.cu producer/separable_caller.cu)
  add_library(test-plugin MODULE producer/plugin.cu)
  add_library(test-separable-plugin MODULE producer/plugin.cu producer/separable_callee.cu)
  foreach(target test-specialised test-separable test-plugin test-separable-plugin)
    gpulog_configure(${target})
    target_link_libraries(${target} PRIVATE gpulog::gpulog)
  endforeach()
  set_target_properties(test-specialised PROPERTIES CUDA_ARCHITECTURES 75-virtual)
  target_compile_options(test-specialised PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  set_target_properties(test-separable test-separable-plugin PROPERTIES
    CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON CUDA_ARCHITECTURES "75;80;90")
  target_sources(test-producer PRIVATE producer/gpu_only.cu producer/warps.cu)
  target_link_libraries(test-producer PRIVATE test-specialised test-separable)
else()
  set_source_files_properties(${scenarios} PROPERTIES LANGUAGE CXX)
endif()

# It replaces functions of the C library, as sanitizers do.
if(NOT GPULOG_SANITIZE)
  add_executable(test-unlucky producer/unlucky.cpp)
  gpulog_configure(test-unlucky)
  set_target_properties(test-unlucky PROPERTIES ENABLE_EXPORTS ON CXX_VISIBILITY_PRESET default)
  target_link_libraries(test-unlucky PRIVATE gpulog::gpulog ${CMAKE_DL_LIBS})
endif()

add_library(test-driver MODULE producer/late_driver.cpp)
gpulog_configure(test-driver)
target_include_directories(test-driver PRIVATE ../lib/src ../lib/include)

add_executable(gpulog-bench bench/main.cpp bench/rig.cpp bench/host_cases.cpp)
gpulog_configure(gpulog-bench)
target_link_libraries(gpulog-bench PRIVATE gpulog::gpulog gpulog_core)
if(GPULOG_WITH_CUDA)
  target_sources(gpulog-bench PRIVATE
    bench/flood_cases.cu bench/program_cases.cu bench/timing_cases.cu bench/trace_cases.cu bench/writer_cases.cu)
  set_target_properties(gpulog-bench PROPERTIES CUDA_ARCHITECTURES "80-virtual;90-real")
endif()

find_package(GTest REQUIRED CONFIG)
find_library(GPULOG_RAPIDCHECK rapidcheck REQUIRED)
add_executable(gpulog-unit-tests
  unit/api_test.cpp unit/event_ring_test.cpp unit/text_test.cpp ../lib/src/inject/kernel_names.cpp
  unit/custody_test.cpp unit/drain_test.cpp unit/output_test.cpp unit/registry_test.cpp unit/step_ring_test.cpp
  unit/span_test.cpp unit/trace_test.cpp ../lib/src/producer/link/rescue_file.cpp ../lib/src/producer/rings/patience.cpp
  unit/digest_test.cpp unit/saved_lines_test.cpp unit/device_labels_test.cpp ../lib/src/producer/gpu/device_labels.cpp)
gpulog_configure(gpulog-unit-tests)
target_include_directories(gpulog-unit-tests PRIVATE .)
target_compile_options(gpulog-unit-tests PRIVATE -O0)
target_link_libraries(gpulog-unit-tests PRIVATE
  gpulog::gpulog gpulog_logs gpulog_json GTest::gmock_main ${GPULOG_RAPIDCHECK})
if(GPULOG_WITH_CUDA)
  target_sources(gpulog-unit-tests PRIVATE unit/cuda_driver_test.cpp)
  target_include_directories(gpulog-unit-tests SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
add_test(NAME unit COMMAND gpulog-unit-tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)

set(GPULOG_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python with pytest and pytest-xdist")
foreach(suite integration gpu system package)
  add_test(NAME ${suite} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${GPULOG_TEST_PYTHON} -m pytest -q -n 2 --dist loadfile tests/${suite})
  set_tests_properties(${suite} PROPERTIES TIMEOUT 1800
    ENVIRONMENT "GPULOG_BUILD=${CMAKE_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
endforeach()
# scripts/test makes this Python where it can.
set(frameworks_python ${PROJECT_SOURCE_DIR}/build-frameworks/bin/python)
if(NOT EXISTS ${frameworks_python})
  set(frameworks_python ${GPULOG_TEST_PYTHON})
endif()
add_test(NAME frameworks WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND ${frameworks_python} -m pytest -q -n 2 --disable-warnings tests/frameworks)
set_tests_properties(frameworks PROPERTIES TIMEOUT 1800
  ENVIRONMENT "GPULOG_BUILD=${CMAKE_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1;OMP_NUM_THREADS=1")
set_tests_properties(gpu frameworks PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
set_tests_properties(frameworks gpu system package PROPERTIES LABELS system)
