#include "producer/gpu/workspaces.hpp"

#include <bit>

#include "producer/gpu/gpu.hpp"

namespace gpulog {

struct Workspaces::Loan {
  Workspaces* owner;
  Key key;

  static void end(void* loan) {
    const std::unique_ptr<Loan> ended{static_cast<Loan*>(loan)};
    const std::scoped_lock lock{ended->owner->mutex_};
    ended->owner->spare_.insert(ended->owner->in_use_.extract(ended->key));
  }
};

void Workspaces::lend(cuda::Graph graph, const Key& key) {
  const cuda::Driver& api = cuda::driver();
  auto loan = std::make_unique<Loan>(Loan{this, key});
  cuda::UserObject object = nullptr;
  cuda::check(api.create_user_object(&object, loan.get(), Loan::end, 1, cuda::kUserObjectNoDestructorSync),
              "tie memory to a graph");
  std::ignore = loan.release();
  cuda::check(api.retain_user_object(graph, object, 1, cuda::kUserObjectMove), "tie memory to a graph");
}

cuda::Pointer Workspaces::of(cuda::Stream stream, std::size_t bytes) {
  constexpr u64 kStreamPerThread = 2;
  const Gpu::Scope scope{*gpu_};
  const Gpu::Capture capture = gpu_->capture_of(stream);
  const Key key{stream, capture.graph != nullptr ? capture.id + 1 : 0,
                std::bit_cast<u64>(stream) == kStreamPerThread ? std::this_thread::get_id() : std::thread::id{}};
  std::unique_lock lock{mutex_};
  if (const auto known = in_use_.find(key); known != in_use_.end()) return known->second;
  cuda::Pointer space = spare_.empty() ? 0 : spare_.extract(spare_.begin()).mapped();
  lock.unlock();
  if (space == 0) space = gpu_->allocate(bytes);
  lock.lock();
  const auto [entry, is_new] = in_use_.emplace(key, space);
  space = entry->second;
  lock.unlock();
  if (is_new && capture.graph != nullptr) lend(capture.graph, key);
  return space;
}

}  // namespace gpulog
