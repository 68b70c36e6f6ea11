#pragma once

#include <map>

#include "reader/drain/sink.hpp"
#include "sinks/lines/destination.hpp"
#include "sinks/lines/line_format.hpp"

namespace gpulog {

/// Sends some of a ring's lines, in some format, somewhere. It thins them as their sites say.
class LineSink final : public Sink {
 public:
  struct Options {
    std::function<bool(const Site&)> takes_site;
    /// Asked, in order, of each line that would otherwise be sent.
    std::function<bool(const Record&, Clock::time_point now)> takes_record;
    /// What a record that is not written counts as. Nothing for a copy of lines that another sink accounts for.
    std::optional<Loss> loss = Loss::kUnwritten;
    /// Is told of each chunk's records, before their batch is committed.
    std::function<void(u64 written, u64 lost)> on_done;
  };

  LineSink(std::unique_ptr<LineFormat> format, std::shared_ptr<Destination> destination, Options options);

  void prepare(const Site& site) override;
  Work accept(const Batch& batch, const std::shared_ptr<const Delivery>& delivery) override;
  void break_off() override;
  [[nodiscard]] bool is_congested() const override { return has_sent_lately_ && destination_->is_congested(); }
  void supervise(Clock::time_point now) override { destination_->supervise(now); }

 private:
  using Selection = std::vector<const Record*>;
  struct Formatted {
    std::shared_ptr<const Chunk> chunk;
    std::shared_ptr<const Delivery> delivery;
  };

  [[nodiscard]] Selection select(const Batch& batch) const;
  std::shared_ptr<const Chunk> format(const Batch& batch, const Selection& records);
  void submit_in_turn(u64 turn, Formatted formatted);

  std::unique_ptr<LineFormat> format_;
  std::shared_ptr<Destination> destination_;
  Options options_;
  std::vector<bool> wanted_;  ///< By site.
  bool has_sent_lately_ = false;
  u64 next_turn_ = 0;
  std::atomic<std::size_t> line_bytes_{0};  ///< The mean of the last chunk, so that the next need not grow.

  std::mutex submitting_;
  bool is_broken_ = false;
  u64 next_to_submit_ = 0;
  std::map<u64, Formatted> early_;  ///< Ready before an earlier one.
};

}  // namespace gpulog
