#include "producer/trace/local_traces.hpp"

#include <random>

#include "os/per_process.hpp"

namespace gpulog {

std::shared_ptr<LocalTraces> LocalTraces::of_this_process() {
  static PerProcess<LocalTraces> traces;
  return traces.get([] { return std::make_shared<LocalTraces>(); });
}

u32 LocalTraces::random_word() { return std::random_device{}(); }

void LocalTraces::add(Trace& trace) {
  const std::scoped_lock lock{mutex_};
  traces_.insert(&trace);
  any_ = true;
}

void LocalTraces::remove(Trace& trace) {
  const std::scoped_lock lock{mutex_};
  traces_.erase(&trace);
  any_ = !traces_.empty();
}

void LocalTraces::submit(const void* /*sender*/, std::shared_ptr<const Chunk> chunk, Done done) {
  const std::scoped_lock lock{mutex_};
  for (Trace* trace : traces_) trace->add(chunk->text.view());
  done(0);
}

}  // namespace gpulog
