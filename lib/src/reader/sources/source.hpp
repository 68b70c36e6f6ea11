// A source decodes one segment. Only sources read shared bytes, and they copy before they validate.
#pragma once

#include <memory>

#include "reader/sources/accounts.hpp"

namespace gpulog {

/// Why a reader is asked to stop.
enum class Ending : u8 {
  kNone,
  kHandOver,      ///< Another reader will go on from the cursor.
  kProducerGone,  ///< Nothing more will be written.
};

/// Why it did.
struct Stop {
  enum class Reason : u8 {
    kHandedOver,
    kFinished,  ///< The ring is closed or its producer has gone, and all of it has been read.
    kInvalid,
    kOverLimit,
    kBroken,  ///< The reader itself has failed, most likely for lack of memory.
  };
  Reason reason = Reason::kHandedOver;
  std::string problem;  ///< For people, with the last three reasons.

  [[nodiscard]] bool failed() const { return reason != Reason::kHandedOver && reason != Reason::kFinished; }
};

/// A word of the segment that shows whether there are new records, far more cheaply than a poll.
struct Probe {
  const u64* word = nullptr;  ///< Null if only a poll can tell.
  u64 mask = 0;
  u64 value = 0;
  bool news_if_equal = false;

  [[nodiscard]] bool has_news() const {
    return word == nullptr || ((load_shared(word) & mask) == value) == news_if_equal;
  }
};

/// One thread at a time may use it. A batch stays valid while the source lives.
class Source {
 public:
  struct Request {
    Clock::time_point now;
    Ending ending = Ending::kNone;
    bool all_committed = true;  ///< Of the earlier batches. It must be so after one that is `exclusive`.
    std::size_t most_records = Batch::kRecords;
  };

  /// Resumes at the segment's cursor. Throws BadSegment.
  static std::unique_ptr<Source> open(const SegmentView& segment, Ring ring, const ReadOptions& options = {});

  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// Refills `batch` with a bounded amount. After the batch marked `last`, it gives only the losses reported since.
  void poll(Batch& batch, const Request& request);

  /// Valid until the next poll.
  [[nodiscard]] virtual Probe probe() const = 0;

  /// For what is lost further along the path. The next batch reports it.
  void lose(Loss loss, u64 count) { accounts_.lose(loss, count); }

  [[nodiscard]] const Ring& ring() const { return ring_; }
  [[nodiscard]] const SegmentView& segment() const { return segment_; }
  [[nodiscard]] SiteBook& sites() { return sites_; }
  [[nodiscard]] bool is_closed() const { return (flags() & abi::kClosed) != 0; }
  [[nodiscard]] u64 exit_status() const { return load_shared(&segment_.header().status.exit_status); }

  /// Valid after the last batch.
  [[nodiscard]] const Stop& stop() const { return *stop_; }

 protected:
  struct Pass {
    Clock::time_point now;
    i64 unix_ns;
    bool has_goal;      ///< Someone waits for all that was written before set_goal.
    bool writers_gone;  ///< What is unfinished will stay so.
    bool all_committed;
  };

  Source(const SegmentView& segment, Ring ring, const ReadOptions& options);

  /// Announces, in the first batch, the sites that are known before any record.
  virtual void begin(Batch& batch) = 0;

  /// Notes how far the writers have come.
  virtual void set_goal(const Pass& pass) = 0;

  /// Adds records to the batch. Returns whether it has caught up with the writers, or with the goal if there is one.
  virtual bool read(Batch& batch, const Pass& pass) = 0;

  [[nodiscard]] u64 flags() const { return load_shared(&segment_.header().status.flags); }

  SegmentView segment_;
  Ring ring_;
  SiteBook sites_;
  Accounts accounts_;
  WriterClock clock_;

 private:
  /// A flush, or the way to the end.
  struct Goal {
    u64 polls_left;
    std::optional<Stop::Reason> then_stop;
  };

  void advance(Batch& batch, const Request& request);
  void fail(Batch& batch, Stop stop);

  std::shared_ptr<LastRecord> last_record_;
  bool reports_diversions_;
  bool has_begun_ = false;
  u64 flush_seen_;
  std::optional<Goal> goal_;
  std::optional<Stop> stop_;
};

}  // namespace gpulog
