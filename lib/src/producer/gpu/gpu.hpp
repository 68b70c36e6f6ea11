// The library's use of one CUDA context, through the driver API alone.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

#include "producer/gpu/workspaces.hpp"
#include "reader/decode/clock.hpp"
#include "reader/decode/ring.hpp"
#include "transport/cuda_driver.hpp"
#include "transport/shared_memory.hpp"

namespace gpulog {

/// Any thread may call the methods. They throw on failure, never touch a capture, and never wait without a bound.
/// Nothing is freed unless it is released: that would synchronise, and a graph replayed later may still use it.
class Gpu {
 public:
  /// The Gpu of the calling thread's context; without one, of device 0's primary context. Throws the reason if there
  /// is none. The first call for a context loads a module, and so may synchronise.
  /// With an `ordinal`, of that device's primary context.
  static std::shared_ptr<Gpu> current(std::optional<int> ordinal = std::nullopt);

  /// Makes the context current and relaxes the thread's capture mode. Throws if the context has been destroyed.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const cuda::Driver* api_;
    int mode_ = cuda::kCaptureModeRelaxed;
  };

  Gpu(cuda::Context context, int device);

  /// `gpu`, and the entries of Ring::device behind kDeviceLabelPrefix.
  [[nodiscard]] const Labels& labels() const { return labels_; }

  /// Zeroed device memory.
  cuda::Pointer allocate(std::size_t bytes);
  SharedMemory create_shared(Transport transport, std::size_t bytes, cuda::Pointer& device_address) const;

  void write(cuda::Pointer to, const void* from, std::size_t bytes);
  /// By the copy engine, so it works while a hung grid fills the GPU.
  void read(void* to, cuda::Pointer from, std::size_t bytes);
  /// Likewise gathers `rows` that start `pitch` bytes apart, up to 1 MiB in all.
  void read_rows(void* to, cuda::Pointer from, std::size_t row_bytes, std::size_t rows, std::size_t pitch);
  void clear(cuda::Pointer memory, std::size_t bytes) const;

  /// Launches one thread of a kernel from kernels.cu. The arguments must have its parameters' sizes.
  void launch(std::string_view kernel, cuda::Stream stream, auto... arguments) const {
    std::array<void*, sizeof...(arguments)> pointers{static_cast<void*>(&arguments)...};
    launch_grid(kernel, {1, 1, 1}, 1, stream, pointers.data());
  }
  void launch_grid(std::string_view kernel, std::array<u32, 3> grid, u32 threads, cuda::Stream stream,
                   void** arguments) const;

  [[nodiscard]] u32 multiprocessors() const { return multiprocessors_; }

  struct Capture {
    bool is_capturing = false;
    u64 id = 0;
    cuda::Graph graph = nullptr;  ///< Unless the capture has failed.
  };
  [[nodiscard]] Capture capture_of(cuda::Stream stream) const;

  /// A stream that is being captured is not asked, since that would end the capture.
  [[nodiscard]] bool is_idle(cuda::Stream stream) const;

  /// Makes the later work of `second` wait for what is now queued in `first`.
  void order(cuda::Stream first, cuda::Stream second) const;

  /// Returns whether the default stream's work has ended in time. If the program `is_exiting`, that of all streams: the
  /// driver ends every capture to answer for those.
  bool await_work(Clock::duration patience, bool is_exiting) const;

  [[nodiscard]] Workspaces& workspaces() { return workspaces_; }

  /// Keeps memory mapped that kernels may still write.
  void keep(std::shared_ptr<std::byte> mapping) const;

  /// Frees everything, for a leak checker, unless kernels go on for long. The next `current` makes a new Gpu.
  void release();

  /// The handle of a module that NVRTC compiled. Throws std::invalid_argument if it has none.
  [[nodiscard]] cuda::Pointer handle_in(cuda::Module module, cuda::Function function) const;

  /// Pinned host memory that kernels can read and write.
  struct Mapped {
    std::byte* host;
    cuda::Pointer device;
  };
  Mapped allocate_mapped(std::size_t bytes);

  /// Two words that no other recent token has.
  [[nodiscard]] Mapped gate_words(u64 token) const {
    return {gates_.host + token % kGates * 16, gates_.device + token % kGates * 16};
  }

  /// Whether this is the calling thread's context, or would be its default.
  [[nodiscard]] bool is_current() const;

  /// Measures what to add to the GPU's clock for Unix time. Keeps the last result when the GPU is too busy to tell.
  /// Under a tool it launches nothing, and the offset stays zero.
  void calibrate(int attempts);
  struct ClockPoint {
    u64 clock_ns = 0;  ///< When it was measured.
    u64 offset_ns = 0;
  };
  [[nodiscard]] ClockPoint clock_point() const;

  /// Whether a kernel's fault, or a reset, has ended the context.
  [[nodiscard]] bool is_dead() const;
  [[nodiscard]] bool context_exists() const;

 private:
  static constexpr std::size_t kStagingBytes = 1 << 20;
  static constexpr u64 kGates = 4096;

  cuda::Pointer pin(std::byte* host, std::size_t bytes) const;
  void wait_for_copies(cuda::Stream stream) const;

  const cuda::Driver& api_ = cuda::driver();
  cuda::Context context_;
  u64 context_id_ = 0;
  int device_;
  u32 multiprocessors_ = 1;
  Labels labels_;
  std::map<std::string_view, cuda::Function> kernels_;
  Mapped gates_{};
  cuda::Stream zero_stream_ = nullptr;
  Mapped zeros_{};
  Workspaces workspaces_{*this};

  struct Owned {
    std::mutex mutex;
    std::vector<cuda::Pointer> allocations;
    std::vector<std::byte*> pins;
    std::vector<std::shared_ptr<std::byte>> mappings;
  };
  mutable Owned owned_;
  std::atomic<bool> is_released_{false};

  std::mutex allocating_;
  Mapped spare_{};
  std::size_t spare_bytes_ = 0;

  std::mutex copying_;
  cuda::Stream copy_stream_ = nullptr;
  Mapped staging_{};

  std::mutex calibrating_;
  cuda::Stream clock_stream_ = nullptr;  ///< Its own, since a kernel may wait for ever behind a hung grid.
  Mapped clock_word_{};
  mutable std::mutex clock_mutex_;
  ClockPoint clock_point_;
  bool calibrated_ = false;
};

}  // namespace gpulog
