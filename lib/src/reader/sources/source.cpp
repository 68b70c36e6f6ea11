#include "reader/sources/source.hpp"

#include "reader/sources/event_source.hpp"
#include "reader/sources/step_source.hpp"

namespace gpulog {

std::unique_ptr<Source> Source::open(const SegmentView& segment, Ring ring, const ReadOptions& options) {
  if (segment.description().kind == abi::kStepSource)
    return std::make_unique<StepSource>(segment, std::move(ring), options);
  return std::make_unique<EventSource>(segment, std::move(ring), options);
}

Source::Source(const SegmentView& segment, Ring ring, const ReadOptions& options)
    : segment_{segment},
      ring_{std::move(ring)},
      sites_{segment, ring_, options.policy},
      accounts_{segment, sites_},
      last_record_{options.last_record},
      reports_diversions_{options.reports_diversions},
      flush_seen_{load_shared(&segment.header().progress.flush_done)} {
  sites_.non_finite().is_daemon = options.reports_diversions;
}

void Source::poll(Batch& batch, const Request& request) {
  batch.clear();
  batch.polled = request.now;
  batch.most_records = request.most_records;
  if (stop_) return accounts_.report(batch, request.now, true);
  try {
    if (!std::exchange(has_begun_, true)) {
      if (reports_diversions_) accounts_.note_diversion(batch);
      begin(batch);
    }
    advance(batch, request);
  } catch (const OverLimit& error) {
    fail(batch, {Stop::Reason::kOverLimit, error.what()});
  } catch (const BadSegment& error) {
    fail(batch, {Stop::Reason::kInvalid, error.what()});
  }
  batch.clock = clock_;
  last_record_->note(batch);
  batch.last = stop_.has_value();
}

void Source::fail(Batch& batch, Stop stop) {
  const Event event{"producer_stopped", Level::kError, "stopped reading this ring: {reason}", {}, true};
  sites_.add_event(batch, event, abi::kNoStep, {stop.problem});
  stop_ = std::move(stop);
}

void Source::advance(Batch& batch, const Request& request) {
  abi::Header& header = segment_.header();
  const u64 flush = load_shared(&header.status.flush_requested);
  const u64 status = flags();
  const bool finished = request.ending == Ending::kProducerGone || (status & abi::kClosed) != 0;
  Pass pass{request.now, unix_time_ns(), true, finished || (status & abi::kFaulted) != 0, request.all_committed};
  clock_.update(load_shared(&header.status.clock_offset_ns));

  if (!goal_ && (finished || request.ending != Ending::kNone || flush != flush_seen_)) {
    // Enough for a whole ring. A producer that keeps rewriting its segment cannot hold a reader for longer.
    goal_ = {segment_.description().slots / 8 + 4096, std::nullopt};
    if (request.ending == Ending::kHandOver) goal_->then_stop = Stop::Reason::kHandedOver;
    if (finished) goal_->then_stop = Stop::Reason::kFinished;
    flush_seen_ = flush;
    set_goal(pass);
  }
  pass.has_goal = goal_.has_value();
  const bool caught_up = read(batch, pass);
  const bool reached = goal_ && (caught_up || --goal_->polls_left == 0);
  accounts_.read_totals(batch, request.now, caught_up, reached);
  if (reached) {
    if (goal_->then_stop) stop_ = {*goal_->then_stop, ""};
    batch.updates.push_back({&header.progress.flush_done, flush_seen_});
    goal_.reset();
  }
  accounts_.report(batch, request.now, stop_.has_value());
}

}  // namespace gpulog
