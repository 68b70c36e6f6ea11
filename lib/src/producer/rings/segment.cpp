#include "producer/rings/segment.hpp"

#include <sys/mman.h>

#include <cstring>

namespace gpulog {

Segment::Segment(const abi::Description& description, std::string_view catalog, Transport transport, const Gpu* gpu)
    : gpu_{gpu} {
  const abi::Layout layout = abi::layout_of(description);
  const auto held = hold_forks();
  if (gpu != nullptr) {
    memory_ = gpu->create_shared(transport, layout.bytes, writers_address_);
  } else {
    memory_ = create_memfd(layout.bytes);
    writers_address_ = std::bit_cast<u64>(memory_.mapping.get());
  }
  fd_ = GuardedFd{std::move(memory_.fd)};
  auto& header = *reinterpret_cast<abi::Header*>(memory_.mapping.get());
  header.description = description;
  if (description.kind == abi::kStepSource) header.status.claimed = header.progress.cursor = description.first_step - 1;
  catalog.copy(reinterpret_cast<char*>(memory_.mapping.get() + layout.catalog), catalog.size());
  view_.emplace(memory_.mapping, memory_.bytes).grant_room();
  in_child_.emplace([this] {
    close(fd_.get());
    blank();
  });
}

Segment::~Segment() {
  const auto held = hold_forks();
  in_child_.reset();
  fd_ = {};
  if (exposed_ && gpu_ == nullptr) blank();
}

void Segment::keep_mapped() {
  static auto& kept = *new std::vector<std::shared_ptr<std::byte>>;
  if (gpu_ != nullptr) {
    gpu_->keep(memory_.mapping);
  } else {
    const auto held = hold_tables();
    kept.push_back(memory_.mapping);
  }
  exposed_ = true;
}

void Segment::blank() const {
  std::ignore = mmap(memory_.mapping.get(), memory_.bytes, PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

}  // namespace gpulog
