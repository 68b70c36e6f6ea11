#include "producer/gpu/gpu.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <array>
#include <bit>
#include <cstring>
#include <thread>

#include "os/per_process.hpp"
#include "producer/gpu/device_labels.hpp"
#include "producer/gpu/tools.hpp"
#include "reader/sources/segment_view.hpp"

// The fat binary of kernels.cu, or nothing in a build without nvcc.
asm(".pushsection .rodata\n.balign 16\n.hidden gpulog_kernels\ngpulog_kernels:\n"
#ifdef GPULOG_KERNELS_FILE
    ".incbin \"" GPULOG_KERNELS_FILE
    "\"\n"
#endif
    ".byte 0\n.popsection");
extern "C" __attribute__((visibility("hidden"))) const char gpulog_kernels[];

namespace gpulog {

using namespace std::chrono_literals;

namespace {

std::shared_ptr<std::remove_pointer_t<cuda::Event>> make_event(const cuda::Driver& api) {
  cuda::Event event = nullptr;
  cuda::check(api.create_event(&event, 0), "create an event");
  return {event, [&api](cuda::Event made) { api.destroy_event(made); }};
}

}  // namespace

std::shared_ptr<Gpu> Gpu::current(std::optional<int> ordinal) {
  const cuda::Driver& api = cuda::driver();
  cuda::Context context = nullptr;
  int device = ordinal.value_or(0);
  u64 id = 0;
  if (!ordinal) cuda::check(api.current_context(&context), "find the current context");
  if (context != nullptr) api.context_device(&device);
  // After cudaDeviceReset the thread still names the primary context, which has to be started again.
  if (context == nullptr || api.context_id(context, &id) != cuda::kSuccess) {
    int mode = cuda::kCaptureModeRelaxed;
    api.exchange_capture_mode(&mode);
    const cuda::Result retained = api.retain_primary_context(&context, device);
    api.exchange_capture_mode(&mode);
    cuda::check(retained, "start a CUDA context");
    cuda::check(api.context_id(context, &id), "identify the context");
  }
  struct Known {
    std::mutex mutex;
    std::multimap<u64, std::shared_ptr<Gpu>> by_context;  // Never freed, like all that a Gpu has.
  };
  static PerProcess<Known> all;
  const std::shared_ptr<Known> known = all.get([] { return std::make_shared<Known>(); });
  const std::scoped_lock lock{known->mutex};
  for (auto [each, end] = known->by_context.equal_range(id); each != end; ++each) {
    if (!each->second->is_released_) return each->second;
  }
  return known->by_context.emplace(id, std::make_shared<Gpu>(context, device))->second;
}

Gpu::Scope::Scope(const Gpu& gpu) : api_{&gpu.api_} {
  if (gpu.is_released_) throw std::runtime_error{"the session is closed"};
  if (!gpu.context_exists()) throw std::runtime_error{"the CUDA context has been destroyed"};
  cuda::check(api_->push_context(gpu.context_), "enter the CUDA context");
  api_->exchange_capture_mode(&mode_);
}

Gpu::Scope::~Scope() {
  api_->exchange_capture_mode(&mode_);
  cuda::Context left = nullptr;
  api_->pop_context(&left);
}

Gpu::Gpu(cuda::Context context, int device)
    : context_{context}, device_{device}, labels_{describe_device(api_, device)} {
  if (gpulog_kernels[0] == 0) throw std::runtime_error{"this libgpulog was built without nvcc"};
  cuda::check(api_.context_id(context, &context_id_), "identify the context");
  const Scope scope{*this};
  int multiprocessors = 1;
  api_.device_attribute(&multiprocessors, cuda::kAttributeMultiprocessors, device);
  multiprocessors_ = static_cast<u32>(multiprocessors);
  cuda::Module module = nullptr;
  cuda::check(api_.load_module(&module, gpulog_kernels), "load gpulog's kernels");
  for (const char* name :
       {"gpulog_kernel_tick", "gpulog_kernel_read_clock", "gpulog_kernel_timer_start", "gpulog_kernel_timer_stop",
        "gpulog_kernel_gate", "gpulog_kernel_watch", "gpulog_kernel_tripwire", "gpulog_kernel_gather"}) {
    cuda::check(api_.module_function(&kernels_[name], module, name), "find one of gpulog's kernels");
  }
  cuda::check(api_.create_stream(&copy_stream_, cuda::kStreamNonBlocking), "create a stream");
  cuda::check(api_.create_stream(&clock_stream_, cuda::kStreamNonBlocking), "create a stream");
  cuda::check(api_.create_stream(&zero_stream_, cuda::kStreamNonBlocking), "create a stream");
  zeros_ = allocate_mapped(kStagingBytes);
  staging_ = allocate_mapped(kStagingBytes);
  clock_word_ = allocate_mapped(sizeof(u64));
  gates_ = allocate_mapped(kGates * 16);
  calibrate(8);
}

Gpu::Mapped Gpu::allocate_mapped(std::size_t bytes) {
  bytes = abi::round_up<std::size_t>(bytes, 16);
  const std::scoped_lock lock{allocating_};
  if (bytes > spare_bytes_) {
    const Scope scope{*this};
    const auto block = abi::round_up<std::size_t>(bytes, 1 << 20);
    // Shared, so that a fork does not leave this process with a copy that the GPU no longer sees.
    void* memory = mmap(nullptr, block, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    checked(memory == MAP_FAILED ? -1 : 0, "allocate host memory");
    spare_ = {static_cast<std::byte*>(memory), pin(static_cast<std::byte*>(memory), block)};
    spare_bytes_ = block;
  }
  spare_bytes_ -= bytes;
  return std::exchange(spare_, {spare_.host + bytes, spare_.device + bytes});
}

Gpu::Capture Gpu::capture_of(cuda::Stream stream) const {
  const Scope scope{*this};
  Capture capture;
  int status = 0;
  // The default stream answers with an error while a stream that synchronises with it is being captured.
  const cuda::Result result = api_.capture_info(stream, &status, &capture.id, &capture.graph, nullptr, nullptr);
  capture.is_capturing = result == cuda::kCaptureImplicit || (result == cuda::kSuccess && status != 0);
  if (status != cuda::kCaptureActive) capture.graph = nullptr;
  return capture;
}

bool Gpu::is_idle(cuda::Stream stream) const {
  const Scope scope{*this};
  return !capture_of(stream).is_capturing && api_.query_stream(stream) != cuda::kNotReady;
}

void Gpu::order(cuda::Stream first, cuda::Stream second) const {
  const Scope scope{*this};
  // A capture cannot wait for work outside it, and that has been done long before a replay.
  if (capture_of(first).id != capture_of(second).id) return;
  const auto event_owner = make_event(api_);
  cuda::Event event = event_owner.get();
  cuda::check(api_.record_event(event, first), "record an event");
  cuda::check(api_.await_event(second, event, 0), "wait for an event");
}

bool Gpu::await_work(Clock::duration patience, bool is_exiting) const {
  const Scope scope{*this};
  const auto event_owner = make_event(api_);
  cuda::Event event = event_owner.get();
  if (!is_exiting || api_.record_context == nullptr || api_.record_context(context_, event) != cuda::kSuccess) {
    // A blocking stream waits for the default stream, which cannot itself be asked while another thread may capture.
    cuda::Stream stream = nullptr;
    cuda::check(api_.create_stream(&stream, 0), "create a stream");
    api_.record_event(event, stream);
    api_.destroy_stream(stream);
  }
  for (const auto deadline = Clock::now() + patience; api_.query_event(event) == cuda::kNotReady;
       std::this_thread::sleep_for(100us)) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

void Gpu::keep(std::shared_ptr<std::byte> mapping) const {
  const std::scoped_lock lock{owned_.mutex};
  owned_.mappings.push_back(std::move(mapping));
}

void Gpu::release() {
  const Scope scope{*this};
  if (!await_work(10s, true)) return;
  is_released_ = true;
  const std::scoped_lock lock{owned_.mutex};
  for (const cuda::Pointer memory : owned_.allocations) api_.free(memory);
  for (std::byte* host : owned_.pins) api_.unpin(host);
  owned_.mappings.clear();
}

cuda::Pointer Gpu::handle_in(cuda::Module module, cuda::Function function) const {
  const Scope scope{*this};
  cuda::Pointer address = 0;
  std::size_t bytes = 0;
  if ((module == nullptr && api_.function_module(&module, function) != cuda::kSuccess) ||
      api_.module_global(&address, &bytes, module, "gpulog_device_handle") != cuda::kSuccess) {
    throw std::invalid_argument{"that code does not include <gpulog/gpulog.hpp>, or is loaded on another GPU"};
  }
  return address;
}

bool Gpu::is_current() const {
  cuda::Context current = nullptr;
  api_.current_context(&current);
  return (current == context_ || (current == nullptr && device_ == 0)) && context_exists();
}

bool Gpu::context_exists() const {
  u64 id = 0;
  return api_.context_id(context_, &id) == cuda::kSuccess && id == context_id_;
}

bool Gpu::is_dead() const {
  try {
    const Scope scope{*this};
    const cuda::Result state = api_.query_stream(copy_stream_);
    return state != cuda::kSuccess && state != cuda::kNotReady;
  } catch (const std::runtime_error&) {
    return true;
  }
}

cuda::Pointer Gpu::pin(std::byte* host, std::size_t bytes) const {
  cuda::Pointer device = 0;
  cuda::check(api_.pin(host, bytes, cuda::kRegisterPortableAndMapped), "pin host memory");
  cuda::check(api_.device_pointer(&device, host, 0), "find pinned memory's device address");
  const std::scoped_lock lock{owned_.mutex};
  owned_.pins.push_back(host);
  return device;
}

cuda::Pointer Gpu::allocate(std::size_t bytes) {
  const Scope scope{*this};
  cuda::Pointer memory = 0;
  cuda::check(api_.allocate(&memory, bytes), "allocate device memory");
  clear(memory, bytes);
  const std::scoped_lock lock{owned_.mutex};
  owned_.allocations.push_back(memory);
  return memory;
}

void Gpu::clear(cuda::Pointer memory, std::size_t bytes) const {
  const Scope scope{*this};
  // A memset would be a kernel, and wait for room on the GPU.
  for (std::size_t done = 0; done < bytes; done += kStagingBytes)
    cuda::check(api_.copy(memory + done, zeros_.device, std::min(bytes - done, kStagingBytes), zero_stream_),
                "clear device memory");
  wait_for_copies(zero_stream_);
}

SharedMemory Gpu::create_shared(Transport transport, std::size_t bytes, cuda::Pointer& device_address) const {
  const Scope scope{*this};
  SharedMemory memory = transport == Transport::kCudaIpc ? create_cuda_ipc(bytes, device_) : create_memfd(bytes);
  device_address = transport == Transport::kCudaIpc ? std::bit_cast<cuda::Pointer>(memory.mapping.get())
                                                    : pin(memory.mapping.get(), bytes);
  return memory;
}

void Gpu::wait_for_copies(cuda::Stream stream) const {
  const Clock::time_point began = Clock::now();
  cuda::Result state = cuda::kNotReady;
  while ((state = api_.query_stream(stream)) == cuda::kNotReady) {
    const Clock::duration waited = Clock::now() - began;
    if (waited > 10s && !is_under_tool()) throw std::runtime_error{"a copy did not finish within 10 s"};
    if (waited > 100us) std::this_thread::sleep_for(std::min<Clock::duration>(waited / 4, 5ms));
  }
  cuda::check(state, "copy between the host and the GPU");
}

void Gpu::write(cuda::Pointer to, const void* from, std::size_t bytes) {
  const Scope scope{*this};
  const std::scoped_lock lock{copying_};
  wait_for_copies(copy_stream_);
  for (std::size_t done = 0; done < bytes; done += kStagingBytes) {
    const std::size_t part = std::min(bytes - done, kStagingBytes);
    std::memcpy(staging_.host, static_cast<const std::byte*>(from) + done, part);
    cuda::check(api_.copy(to + done, staging_.device, part, copy_stream_), "copy to the GPU");
    wait_for_copies(copy_stream_);
  }
}

void Gpu::read(void* to, cuda::Pointer from, std::size_t bytes) {
  const Scope scope{*this};
  const std::scoped_lock lock{copying_};
  for (std::size_t done = 0; done < bytes; done += kStagingBytes) {
    const std::size_t part = std::min(bytes - done, kStagingBytes);
    cuda::check(api_.copy(staging_.device, from + done, part, copy_stream_), "copy from the GPU");
    wait_for_copies(copy_stream_);
    std::memcpy(static_cast<std::byte*>(to) + done, staging_.host, part);
  }
}

void Gpu::read_rows(void* to, cuda::Pointer from, std::size_t row_bytes, std::size_t rows, std::size_t pitch) {
  if (rows * row_bytes > kStagingBytes) throw std::runtime_error{"too many rows to copy from the GPU"};
  const Scope scope{*this};
  const std::scoped_lock lock{copying_};
  const cuda::RowCopy copy{
      {.address = from, .pitch = pitch}, {.address = staging_.device, .pitch = row_bytes}, row_bytes, rows};
  cuda::check(api_.copy_rows(&copy, copy_stream_), "copy from the GPU");
  wait_for_copies(copy_stream_);
  std::memcpy(to, staging_.host, rows * row_bytes);
}

void Gpu::launch_grid(std::string_view kernel, std::array<u32, 3> grid, u32 threads, cuda::Stream stream,
                      void** arguments) const {
  const Scope scope{*this};
  cuda::check(api_.launch(kernels_.at(kernel), grid[0], grid[1], grid[2], threads, 1, 1, 0, stream, arguments, nullptr),
              "launch one of gpulog's kernels");
}

/// The kernel's store reaches the host about a microsecond after it read the clock, however long it waited to start.
/// So the moment at which a spinning thread sees that store gives the offset.
void Gpu::calibrate(int attempts) {
  if (is_under_tool()) return;
  const Scope scope{*this};
  const std::scoped_lock lock{calibrating_};
  auto* word = reinterpret_cast<u64*>(clock_word_.host);
  std::optional<i64> least;
  for (; attempts != 0; --attempts) {
    const Clock::time_point deadline = Clock::now() + (calibrated_ ? 300us : 50ms);
    while (api_.query_stream(clock_stream_) == cuda::kNotReady) {
      if (Clock::now() > deadline) break;
    }
    if (Clock::now() > deadline) break;
    store_shared(word, 0);
    launch("gpulog_kernel_read_clock", clock_stream_, clock_word_.device);
    i64 last_unseen = 0;
    for (i64 now = unix_time_ns(); load_shared(word) == 0 && Clock::now() < deadline; now = unix_time_ns())
      last_unseen = now;
    const i64 seen = unix_time_ns();
    const bool exact = seen - last_unseen < 5000;  // Otherwise this thread was not running when the store arrived.
    if (load_shared(word) != 0 && (exact || !calibrated_))
      least = std::min(least.value_or(seen), seen - static_cast<i64>(load_shared(word)));
  }
  if (!least) return;
  calibrated_ = true;
  const std::scoped_lock setting{clock_mutex_};
  clock_point_ = {static_cast<u64>(unix_time_ns() - *least), static_cast<u64>(*least)};
}

Gpu::ClockPoint Gpu::clock_point() const {
  const std::scoped_lock lock{clock_mutex_};
  return clock_point_;
}

}  // namespace gpulog
