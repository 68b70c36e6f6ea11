// A job in which the library's Nth allocation, system call or call of the CUDA driver fails; with `on`, every later one
// does too. Usage: test-unlucky allocation|call|driver N once|on host|gpu. It prints how many there were.
//
// The job itself allocates nothing and makes none of these calls, so all that are counted are the library's.
#include <dlfcn.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <gpulog/gpulog.hpp>
#include <new>
#include <string_view>
#include <utility>

namespace {

struct Luck {
  std::atomic<long> count{0};
  std::atomic<long> first{0};  ///< Zero for none.
  std::atomic<long> last{0};

  bool fails() {
    const long number = ++count;
    return first != 0 && number >= first && number <= last;
  }
};
Luck allocations;
Luck calls;
Luck driver_calls;

void* allocate(std::size_t bytes, std::size_t alignment) {
  void* memory = nullptr;
  if (allocations.fails() || posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc{};
  return memory;
}

// None of the driver's functions takes more than eleven arguments, or any that is not an integer or a pointer.
using DriverFunction = int (*)(long, long, long, long, long, long, long, long, long, long, long);
constexpr std::size_t kDriverFunctions = 128;
std::array<DriverFunction, kDriverFunctions> driver_functions;

template <std::size_t kIndex>
int call_driver(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {
  constexpr int kOutOfMemory = 2;
  constexpr int kCountedCalls = 12;  // Of each function. Later ones repeat these, or poll.
  static std::atomic<int> count{0};
  const bool is_over =
      driver_calls.first != 0 && driver_calls.count >= driver_calls.first && driver_calls.last == INT64_MAX;
  if (++count <= kCountedCalls ? driver_calls.fails() : is_over) return kOutOfMemory;
  return driver_functions[kIndex](a, b, c, d, e, f, g, h, i, j, k);
}

template <std::size_t... kIndex>
void* stand_in_for(void* function, std::index_sequence<kIndex...> /*all*/) {
  static std::atomic<std::size_t> used{0};
  const std::size_t index = used++;
  if (index >= kDriverFunctions) return function;
  driver_functions.at(index) = reinterpret_cast<DriverFunction>(function);
  return reinterpret_cast<void*>(std::array<DriverFunction, kDriverFunctions>{call_driver<kIndex>...}.at(index));
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the names in glibc are reserved.
extern "C" void* dlsym(void* library, const char* name) noexcept {
  static auto* const kReal = reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
  void* found = kReal(library, name);
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  const bool is_ours = caller.dli_fname != nullptr && std::strstr(caller.dli_fname, "libgpulog") != nullptr;
  if (found == nullptr || !is_ours || !std::string_view{name}.starts_with("cu")) return found;
  return stand_in_for(found, std::make_index_sequence<kDriverFunctions>{});
}

// NOLINTBEGIN(misc-new-delete-overloads, cert-dcl54-cpp): the standard operator delete calls free.
void* operator new(std::size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
// NOLINTEND(misc-new-delete-overloads, cert-dcl54-cpp)

// None takes more than six arguments, or any that is not an integer or a pointer.
#define GPULOG_UNLUCKY(name, error, result)                                                          \
  extern "C" long unlucky_##name(long a, long b, long c, long d, long e, long f) asm(#name);         \
  long unlucky_##name(long a, long b, long c, long d, long e, long f) {                              \
    static auto* const kReal = reinterpret_cast<decltype(&unlucky_##name)>(dlsym(RTLD_NEXT, #name)); \
    if (!calls.fails()) return kReal(a, b, c, d, e, f);                                              \
    errno = error;                                                                                   \
    return result;                                                                                   \
  }
GPULOG_UNLUCKY(pthread_create, EAGAIN, EAGAIN)
GPULOG_UNLUCKY(mmap, ENOMEM, -1)
GPULOG_UNLUCKY(munmap, ENOMEM, -1)
GPULOG_UNLUCKY(memfd_create, EMFILE, -1)
GPULOG_UNLUCKY(ftruncate, ENOSPC, -1)
GPULOG_UNLUCKY(fcntl, EMFILE, -1)
GPULOG_UNLUCKY(fstat, ENOMEM, -1)
GPULOG_UNLUCKY(fstatfs, ENOMEM, -1)
GPULOG_UNLUCKY(stat, ENOMEM, -1)
GPULOG_UNLUCKY(mkdir, ENOSPC, -1)
GPULOG_UNLUCKY(open, EMFILE, -1)
GPULOG_UNLUCKY(mkostemps, ENOSPC, -1)
GPULOG_UNLUCKY(write, ENOSPC, -1)
GPULOG_UNLUCKY(lseek, EIO, -1)
GPULOG_UNLUCKY(pread, EIO, -1)
GPULOG_UNLUCKY(poll, ENOMEM, -1)
GPULOG_UNLUCKY(socket, EMFILE, -1)
GPULOG_UNLUCKY(socketpair, EMFILE, -1)
GPULOG_UNLUCKY(connect, ENOBUFS, -1)
GPULOG_UNLUCKY(getsockopt, ENOBUFS, -1)
GPULOG_UNLUCKY(send, ENOBUFS, -1)
GPULOG_UNLUCKY(sendmsg, ENOBUFS, -1)
GPULOG_UNLUCKY(recv, ENOMEM, -1)
GPULOG_UNLUCKY(recvmsg, ENOMEM, -1)
GPULOG_UNLUCKY(getrlimit, EPERM, -1)
GPULOG_UNLUCKY(gethostname, EPERM, -1)
GPULOG_UNLUCKY(getpwuid_r, ENOMEM, ENOMEM)

int main(int /*count*/, char** arguments) {
  const std::string_view kind = arguments[1];
  const int on_host = std::string_view{arguments[4]} == "host" ? 1 : 0;
  Luck& luck = kind == "call" ? calls : kind == "driver" ? driver_calls : allocations;
  const long number = std::strtol(arguments[2], nullptr, 10);
  luck.last = std::string_view{arguments[3]} == "on" ? INT64_MAX : number;
  luck.first = number;
  luck.count = 0;

  const gpulog_session_options options{.host_only = on_host, .ring_bytes = 256 << 10};
  gpulog_session* session = gpulog_session_open("unlucky", &options);
  const char* const fields[] = {"x"};
  const gpulog_step_declaration declared{0, 0, "kernel", "record", fields, 1};
  const gpulog_step_layout layout{.slots = 64, .first_step = 1};
  gpulog_step_ring* ring = gpulog_step_ring_open(session, &declared, 1, &layout);
  if (session == nullptr || ring == nullptr) return 1;

  const float values[] = {1, 2};
  const std::int64_t size = 2;
  const gpulog_tensor tensor{"tensor", values, 'f', 1, &size, nullptr};
  gpulog_step_ring_tick(ring, nullptr);
  if (on_host != 0) gpulog_step_ring_record(ring, 0, 0, values, 1);
  gpulog_timer_stop(gpulog_timer_start("timer", nullptr));
  if (gpulog_watch(session, "group", &tensor, 1, 1, nullptr) == 0) return 1;
  const std::int64_t none = 0;
  const gpulog_tensor empty{"empty", nullptr, 'f', 1, &none, nullptr};
  if (on_host == 0 && gpulog_watch(session, "group", &empty, 1, 0, nullptr) == 0) return 1;
  GPULOG_COUNT("count", 1);
  GPULOG_INFO("job {pid} was here", static_cast<long>(gpulog_host_thread_id()));
  gpulog_kernel_report(session);
  gpulog_step_ring_close(ring);
  gpulog_session_close(session);
  return std::printf("%ld\n", luck.count.load()) < 0 ? 1 : 0;
}
