#include "producer/rings/writer_side.hpp"

#include <sys/mman.h>

#include <cstring>

#include "gpulog/gpulog.h"

namespace gpulog {

WriterSide::WriterSide(const RingContext& context, std::string_view catalog) : gpu_{context.gpu} {
  abi::Description description = context.description;
  description.on_gpu = gpu_ != nullptr ? 1 : 0;
  const auto offer = [&](Transport transport) {
    segment_ = std::make_shared<Segment>(description, catalog, transport, gpu_);
    if (transport == Transport::kMemfd && gpu_ != nullptr) segment_->expose<void>(0);  // It is pinned for good.
    patience_.emplace(segment_->view(), context.on_full);
    publish_clock();
    return context.link->add(segment_, transport == Transport::kCudaIpc);
  };
  try {
    if (gpu_ != nullptr && context.link->daemon_takes_cuda_ipc() && offer(Transport::kCudaIpc)) return;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): an older driver cannot share host memory.
  }
  offer(Transport::kMemfd);
}

void* WriterSide::allocate_bytes(std::size_t bytes) const {
  if (gpu_ != nullptr) return std::bit_cast<void*>(gpu_->allocate(bytes));
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "allocate memory for the writers");
  return memory;
}

void WriterSide::clear(void* memory, std::size_t bytes) const {
  if (gpu_ != nullptr) return gpu_->clear(std::bit_cast<cuda::Pointer>(memory), bytes);
  if (madvise(memory, bytes, MADV_DONTNEED) != 0) std::memset(memory, 0, bytes);  // Its pages are locked.
}

void WriterSide::write(void* to, const void* from, std::size_t bytes) const {
  if (gpu_ != nullptr) return gpu_->write(std::bit_cast<cuda::Pointer>(to), from, bytes);
  for (std::size_t i = 0; i < bytes / sizeof(u64); ++i) {
    u64 word = 0;
    std::memcpy(&word, static_cast<const char*>(from) + i * sizeof word, sizeof word);
    store_shared(static_cast<u64*>(to) + i, word);
  }
}

bool WriterSide::set_total(u32 cell, u64 value) const {
  if (load_shared(segment_totals() + cell) == value) return false;
  store_shared(segment_totals() + cell, value);
  return true;
}

void WriterSide::publish_clock() const {
  u64* offset = &segment_->status().clock_offset_ns;
  if (gpu_ != nullptr) return store_shared(offset, gpu_->clock_point().offset_ns);
  const u64 before = gpulog_host_clock_ns();
  const u64 measured = static_cast<u64>(unix_time_ns()) - before;
  const bool interrupted = gpulog_host_clock_ns() - before > 2000;
  if (!interrupted || load_shared(offset) == 0) store_shared(offset, measured);
}

void WriterSide::publish() {
  publish_clock();
  const u64 waited_ns = patience_->count_waiting();
  if (fetch_totals() || std::exchange(published_wait_ns_, waited_ns) != waited_ns)
    __atomic_add_fetch(&segment_->status().totals_version, 1, __ATOMIC_RELEASE);
}

}  // namespace gpulog
