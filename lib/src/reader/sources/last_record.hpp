#pragma once

#include <mutex>
#include <string>

#include "reader/decode/record.hpp"

namespace gpulog {

/// The last record that any ring of a session has brought. Its rings' readers share it.
class LastRecord {
 public:
  struct Sighting {
    Clock::time_point time;
    std::string what = "none";
  };

  void note(const Batch& batch) {
    const auto found = std::find_if(batch.records.rbegin(), batch.records.rend(), [](const Record& record) {
      return record.site->has_records && record.site->first_role() != Role::kMark;
    });
    if (found == batch.records.rend()) return;
    const Site& site = *found->site;
    const std::scoped_lock lock{mutex_};
    last_.time = batch.polled;
    last_.what.clear();
    if (site.kind == Kind::kStepRecord) last_.what.append(site.function).append("/");
    last_.what += site.routes.line && site.kind != Kind::kStepRecord ? site.place() : site.name;
    if (found->step != abi::kNoStep) last_.what.append(" in step ").append(std::to_string(found->step));
  }

  [[nodiscard]] Sighting get() const {
    const std::scoped_lock lock{mutex_};
    return last_;
  }

 private:
  mutable std::mutex mutex_;
  Sighting last_;
};

}  // namespace gpulog
