// The part of the CUDA driver API that gpulog calls, loaded at run time. It is declared here so that the library and
// the daemon build without a toolkit; tests/unit/cuda_driver_test.cpp holds it to cuda.h.
#pragma once

#include <cstddef>

#include "gpulog/abi/base.hpp"

struct CUstream_st;

namespace gpulog::cuda {

using Result = int;
using Pointer = u64;
using Context = struct ContextTag*;
using Module = struct ModuleTag*;
using Function = struct FunctionTag*;
using Graph = struct GraphTag*;
using UserObject = struct UserObjectTag*;
using Event = struct EventTag*;
using Stream = CUstream_st*;

inline constexpr Result kSuccess = 0;
inline constexpr Result kNotReady = 600;
inline constexpr Result kCaptureImplicit = 906;
inline constexpr int kCaptureActive = 1;
inline constexpr int kAttributeMultiprocessors = 16;

inline constexpr int kAttributeMajor = 75;
inline constexpr int kAttributeMinor = 76;
inline constexpr int kAttributeHostNumaId = 134;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kUserObjectNoDestructorSync = 1;
inline constexpr unsigned kUserObjectMove = 1;
inline constexpr unsigned kRegisterPortableAndMapped = 3;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kHandlePosixFd = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kLocationHostNuma = 3;
inline constexpr int kAccessReadWrite = 3;
inline constexpr int kMemoryUnified = 4;

struct Location {
  int type;
  int id;
};
struct AllocationProperties {
  int type;
  int handle_types;
  Location location;
  u64 unused[2];
};
struct Access {
  Location location;
  int flags;
};

/// CUDA_MEMCPY2D.
struct RowCopy {
  struct Side {
    std::size_t x = 0;
    std::size_t y = 0;
    int memory_type = kMemoryUnified;
    const void* host = nullptr;
    Pointer address = 0;
    void* array = nullptr;
    std::size_t pitch = 0;
  };
  Side from;
  Side to;
  std::size_t row_bytes;
  std::size_t rows;
};

// Member, exported symbol, parameters.
#define GPULOG_CUDA_FUNCTIONS(X)                                                                                    \
  X(init, cuInit, unsigned)                                                                                         \
  X(version, cuDriverGetVersion, int*)                                                                              \
  X(error_text, cuGetErrorString, Result, const char**)                                                             \
  X(device_count, cuDeviceGetCount, int*)                                                                           \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                                         \
  X(device_name, cuDeviceGetName, char*, int, int)                                                                  \
  X(device_uuid, cuDeviceGetUuid_v2, unsigned char*, int)                                                           \
  X(whole_device_uuid, cuDeviceGetUuid, unsigned char*, int)                                                        \
  X(device_memory, cuDeviceTotalMem_v2, std::size_t*, int)                                                          \
  X(device_bus_id, cuDeviceGetPCIBusId, char*, int, int)                                                            \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, Context*, int)                                                \
  X(current_context, cuCtxGetCurrent, Context*)                                                                     \
  X(context_device, cuCtxGetDevice, int*)                                                                           \
  X(context_id, cuCtxGetId, Context, u64*)                                                                          \
  X(push_context, cuCtxPushCurrent_v2, Context)                                                                     \
  X(pop_context, cuCtxPopCurrent_v2, Context*)                                                                      \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                                 \
  X(create_stream, cuStreamCreate, Stream*, unsigned)                                                               \
  X(query_stream, cuStreamQuery, Stream)                                                                            \
  X(allocate, cuMemAlloc_v2, Pointer*, std::size_t)                                                                 \
  X(copy, cuMemcpyAsync, Pointer, Pointer, std::size_t, Stream)                                                     \
  X(copy_rows, cuMemcpy2DAsync_v2, const RowCopy*, Stream)                                                          \
  X(pin, cuMemHostRegister_v2, void*, std::size_t, unsigned)                                                        \
  X(device_pointer, cuMemHostGetDevicePointer_v2, Pointer*, void*, unsigned)                                        \
  X(unpin, cuMemHostUnregister, void*)                                                                              \
  X(free, cuMemFree_v2, Pointer)                                                                                    \
  X(destroy_stream, cuStreamDestroy_v2, Stream)                                                                     \
  X(destroy_event, cuEventDestroy_v2, Event)                                                                        \
  X(record_event, cuEventRecord, Event, Stream)                                                                     \
  X(await_event, cuStreamWaitEvent, Stream, Event, unsigned)                                                        \
  X(create_event, cuEventCreate, Event*, unsigned)                                                                  \
  X(query_event, cuEventQuery, Event)                                                                               \
  X(create_user_object, cuUserObjectCreate, UserObject*, void*, void (*)(void*), unsigned, unsigned)                \
  X(retain_user_object, cuGraphRetainUserObject, Graph, UserObject, unsigned, unsigned)                             \
  X(capture_info, cuStreamGetCaptureInfo_v2, Stream, int*, u64*, Graph*, const void**, std::size_t*)                \
  X(function_module, cuFuncGetModule, Module*, Function)                                                            \
  X(module_global, cuModuleGetGlobal_v2, Pointer*, std::size_t*, Module, const char*)                               \
  X(load_module, cuModuleLoadData, Module*, const void*)                                                            \
  X(module_function, cuModuleGetFunction, Function*, Module, const char*)                                           \
  X(launch, cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, \
    void**, void**)                                                                                                 \
  X(granularity, cuMemGetAllocationGranularity, std::size_t*, const AllocationProperties*, int)                     \
  X(create, cuMemCreate, u64*, std::size_t, const AllocationProperties*, u64)                                       \
  X(release, cuMemRelease, u64)                                                                                     \
  X(export_handle, cuMemExportToShareableHandle, void*, u64, int, u64)                                              \
  X(import_handle, cuMemImportFromShareableHandle, u64*, void*, int)                                                \
  X(properties, cuMemGetAllocationPropertiesFromHandle, AllocationProperties*, u64)                                 \
  X(reserve_addresses, cuMemAddressReserve, Pointer*, std::size_t, std::size_t, Pointer, u64)                       \
  X(free_addresses, cuMemAddressFree, Pointer, std::size_t)                                                         \
  X(map, cuMemMap, Pointer, std::size_t, std::size_t, u64, u64)                                                     \
  X(unmap, cuMemUnmap, Pointer, std::size_t)                                                                        \
  X(set_access, cuMemSetAccess, Pointer, std::size_t, const Access*, std::size_t)

struct Driver {
#define GPULOG_MEMBER(member, symbol, ...) Result (*member)(__VA_ARGS__);  // NOLINT(bugprone-macro-parentheses)
  GPULOG_CUDA_FUNCTIONS(GPULOG_MEMBER)
#undef GPULOG_MEMBER
  Result (*record_context)(Context, Event);  ///< cuCtxRecordEvent. Null before CUDA 12.5.
};

/// Loads and initialises the driver on first use. Throws, with the reason, where there is none or it sees no GPU.
/// The next call then tries afresh.
const Driver& driver();

/// Whether this process has initialised the driver, and so holds GPU devices open.
[[nodiscard]] bool driver_in_use() noexcept;

/// Whether any code of this process has loaded the driver.
[[nodiscard]] bool is_loaded() noexcept;

/// The device of the calling thread's context, or -1. It neither loads nor initialises the driver.
[[nodiscard]] int current_device() noexcept;

/// Throws "cannot `action`: reason" unless the call succeeded.
void check(Result result, const char* action);

}  // namespace gpulog::cuda
