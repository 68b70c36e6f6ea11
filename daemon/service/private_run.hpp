// What only the private daemon of `gpulog run` does: it follows the tool's requests, and sums the job up.
#pragma once

#include "attach/producers.hpp"
#include "service/lifeline.hpp"

namespace gpulog {

class PrivateRun {
 public:
  /// Tells the tool that the daemon is ready. Calls `stop` when it is time to.
  PrivateRun(boost::asio::io_context& io, int lifeline, const Producers& producers, std::function<void()> stop);

  /// Call a few times a second.
  void consider_ending();

  /// Whether someone has asked not to wait any longer.
  [[nodiscard]] bool is_hurried() const { return request_ == Lifeline::kStop; }

  /// Sends the tool the verdict, once all other text has been read, unless it is hurried.
  void sum_up(const Pipeline& pipeline, Shown shown, bool has_hidden_records);

 private:
  void await_request();

  boost::asio::posix::stream_descriptor lifeline_;
  const Producers* producers_;
  std::function<void()> stop_;
  std::optional<Lifeline> request_;  ///< The tool's latest.
  Clock::time_point last_had_producer_;
  bool has_told_of_waiting_ = false;
};

}  // namespace gpulog
