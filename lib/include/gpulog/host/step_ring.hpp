#pragma once

#include <cstdint>
#include <vector>

#include "gpulog/device/step_view.hpp"
#include "gpulog/host/session.hpp"

namespace gpulog {

/// An integer or an enumerator, from 0 to 255.
struct StepId {
  template <class T>
  StepId(T id)
      : value{static_cast<u64>(id) > 0xffffffff ? 0xffffffff : static_cast<u32>(id)} {
  }  // NOLINT(google-explicit-constructor)
  u32 value;
};

struct StepDeclaration {
  StepId kernel_id;
  StepId record_type;
  std::string kernel;
  std::string record;
  std::vector<const char*> fields;  ///< At most 12. They are copied when the ring is made.
};

/// A zero is replaced by what fits the declared records.
struct StepLayout {
  u32 slots = 0;  ///< A power of two.
  u32 records_per_step = 0;
  u32 types_per_kernel = 0;
  u32 magic = 0;
  u64 first_step = 1;  ///< The step that the first tick starts.
  u32 line_every = 1;  ///< Log every Nth step only. Metrics still see every record, and a new NaN is always logged.
};

/// A ring with one slot for each (step, kernel id, record type). Streams that overlap take one each.
/// Closing it delivers what has been written. Its views and pointers stay harmless to use until the process exits.
class StepRing {
 public:
  /// Throws std::invalid_argument for a bad declaration or layout, and for nothing else.
  StepRing(const Session& session, const std::vector<StepDeclaration>& declarations, const StepLayout& layout = {}) {
    std::vector<gpulog_step_declaration> plain;
    plain.reserve(declarations.size());
    for (const StepDeclaration& each : declarations) {
      plain.push_back({each.kernel_id.value, each.record_type.value, each.kernel.c_str(), each.record.c_str(),
                       each.fields.data(), each.fields.size()});
    }
    const gpulog_step_layout plain_layout{layout.slots, layout.records_per_step, layout.types_per_kernel,
                                          layout.magic, layout.first_step,       layout.line_every};
    handle_.reset(gpulog_step_ring_open(session.handle(), plain.data(), plain.size(), &plain_layout));
    if (!handle_) throw std::invalid_argument{std::string{"gpulog: "} + gpulog_last_error()};
  }

  /// Starts the next step: first in each step or captured graph. A host-only session ticks at once.
  /// A null stream is the legacy default stream; name cudaStreamPerThread if you mean that one.
  void tick(CUstream_st* stream = nullptr) { gpulog_step_ring_tick(handle_.get(), stream); }

  [[nodiscard]] StepView view() const { return StepView{gpulog_step_ring_view(handle_.get())}; }

  /// The two pointers of a program with its own writer or its own tick. Null if gpulog is disabled.
  template <class Record = abi::StepRecord>
  [[nodiscard]] Record* records() const {
    static_assert(sizeof(Record) == abi::kSlotBytes, "a step record has 64 bytes");
    return static_cast<Record*>(gpulog_step_ring_records(handle_.get()));
  }
  [[nodiscard]] std::uint32_t* step_counter() const { return gpulog_step_ring_counter(handle_.get()); }

 private:
  struct Close {
    void operator()(gpulog_step_ring* ring) const noexcept { gpulog_step_ring_close(ring); }
  };
  std::unique_ptr<gpulog_step_ring, Close> handle_;
};

}  // namespace gpulog
