#include "service/private_run.hpp"

#include <fmt/format.h>

#include "digest/verdict.hpp"
#include "sinks/output/notice.hpp"
#include "sinks/series/kernel_report.hpp"
#include "sinks/series/summary.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr auto kLingerFor = 5s;

}  // namespace

PrivateRun::PrivateRun(boost::asio::io_context& io, int lifeline, const Producers& producers,
                       std::function<void()> stop)
    : lifeline_{io, lifeline}, producers_{&producers}, stop_{std::move(stop)} {
  send_on_lifeline(lifeline, Lifeline::kReady);
  await_request();
}

void PrivateRun::await_request() {
  lifeline_.async_wait(boost::asio::posix::descriptor_base::wait_read, [this](const boost::system::error_code&) {
    const std::optional<Lifeline> request = receive_on_lifeline(lifeline_.native_handle(), false);
    request_ = std::max(request.value_or(Lifeline::kEnd), request_.value_or(Lifeline::kLinger));
    last_had_producer_ = Clock::now();
    if (request) await_request();
    consider_ending();
  });
}

void PrivateRun::consider_ending() {
  if (!request_) return;
  if (is_hurried()) return stop_();
  const auto staying = std::ranges::count_if(producers_->all(), [](const auto& each) { return !each->is_departing(); });
  if (staying == 0 && (request_ == Lifeline::kEnd || Clock::now() - last_had_producer_ >= kLingerFor)) return stop_();
  if (staying == 0) return;
  last_had_producer_ = Clock::now();
  if (!std::exchange(has_told_of_waiting_, true))
    notice(fmt::format("the command has ended; waiting for {} session{} that it left open (Ctrl-C stops waiting)",
                       staying, staying == 1 ? "" : "s"));
}

void PrivateRun::sum_up(const Pipeline& pipeline, Shown shown, bool has_hidden_records) {
  const std::vector<JobSnapshot> jobs = pipeline.series.snapshot(Runs::kLatest);
  if (jobs.empty() && !pipeline.metrics.has_refused())
    notice("the command opened no session, so there was nothing to log");
  for (const JobSnapshot& job : jobs) {
    if (shown.details) print_raw(summary_of(job) + kernel_report_of(job));
    if (shown.kernels) print_raw(fitted_to_terminal(kernel_overview_of(job), STDERR_FILENO));
  }
  // The job is over, so nothing is gained by giving up on a pager.
  while (!is_hurried() && !standard_error()->finish()) {
    std::this_thread::sleep_for(20ms);
    if (receive_on_lifeline(lifeline_.native_handle(), false) == Lifeline::kStop) request_ = Lifeline::kStop;
  }
  Verdict verdict;
  pipeline.digests.visit([](u32) { return true; }, [&verdict](const Digest& digest, u32) { verdict.add(digest); });
  const bool are_records_gone = has_hidden_records && !pipeline.has_log();
  const std::string text = verdict.text(are_records_gone ? "step records were thinned; --log-file keeps them all" : "");
  send(lifeline_.native_handle(), text.data(), text.size(), MSG_NOSIGNAL);
}

}  // namespace gpulog
