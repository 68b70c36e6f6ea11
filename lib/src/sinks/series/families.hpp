// The families of a job's series; docs/metrics.md lists those that a scrape shows.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "gpulog/abi/catalog.hpp"

namespace gpulog {

struct Family {
  /// In the order of the alternatives of State.
  enum class Type : u8 { kCounter, kGauge, kRange, kHistogram, kDurations, kNote };
  /// How a scrape shows series whose labels are only for `status` and the summary.
  enum class Merge : u8 { kNone, kSum, kMax };

  std::string_view name;
  Type type;
  std::string_view help;
  std::array<std::string_view, 3> labels{};
  std::span<const double> bounds{};  ///< Of a histogram's buckets. With none, it is a summary.
  Merge merge = Merge::kNone;
  bool is_live = false;  ///< It describes the present, and so is cleared when its job finishes.
};

namespace family {

inline constexpr std::array kDurationBounds{1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4,
                                            1e-3, 2.5e-3, 5e-3, 0.01, 0.025,  0.05, 0.1,  0.25,   0.5,
                                            1.0,  2.5,    5.0,  10.0, 25.0,   50.0, 100.0};

/// Those of abi::bucket_of.
inline constexpr auto kObservationBounds = [] {
  std::array<double, abi::kBucketCells - 1> bounds{0, 1.0 / (1U << -abi::kSmallestBucketExponent)};
  for (std::size_t i = 2; i < bounds.size(); ++i) bounds.at(i) = 2 * bounds.at(i - 1);
  return bounds;
}();

inline constexpr std::array<std::string_view, 3> kOfField{"kernel", "record", "field"};

/// The name under which a rank times what it does by itself in a step, before it waits for the others.
inline constexpr std::string_view kWorkTimer = "work";

using enum Family::Type;
using enum Family::Merge;

// clang-format off
inline constexpr Family
    kRecords{"gpulog_records_total", kCounter, "Step records delivered.", {"kernel", "record"}},
    kValue{"gpulog_value", kRange, "The latest finite value of a field.", kOfField},
    kValues{"gpulog_values", kHistogram, "The sum and the number of a field's finite values.", kOfField},
    kNonFinite{"gpulog_nonfinite_total", kCounter, "Values of a field, or elements of a watched tensor, that were NaN or infinite.", kOfField},
    kFirstNonFinite{"gpulog_first_nonfinite_step", kGauge, "The step in which a field was first NaN or infinite.", kOfField},
    kTruncated{"gpulog_records_truncated_total", kCounter, "Step records delivered without their values past the twelfth."},

    kStep{"gpulog_step", kGauge, "The newest step that has begun."},
    kWorkedStep{"gpulog_worked_step", kGauge, "The newest step in which the timer or span named work has ended."},
    kStepDuration{"gpulog_step_duration_seconds", kHistogram, "The time from the start of one step to the start of the next.", {}, kDurationBounds},
    kLastProgress{"gpulog_last_progress_timestamp_seconds", kGauge, "When the newest step began; without steps, when the last message was written."},
    kKernelDuration{"gpulog_kernel_duration_seconds", kDurations, "How long a timed kernel, scope or span took.", {"kernel"}, kDurationBounds},
    kGpuTimed{"gpulog_gpu_timed_seconds_total", kCounter, "The time from the first kernel that a profiler timed to the last, summed over GPUs."},
    kGpuBusy{"gpulog_gpu_busy_seconds_total", kCounter, "The part of that time in which any kernel ran."},
    kGpuWork{"gpulog_gpu_work_seconds_total", kCounter, "The part of that time in which a kernel other than a collective ran."},
    kStalled{"gpulog_stalled", kGauge, "1 while a job has been silent too long, or a marked wait has been open too long.", {"source"}, {}, kMax, true},
    kStalledWarps{"gpulog_stalled_warps", kGauge, "Warps and host threads whose marked wait has been open too long.", {"source"}, {}, kSum, true},

    kBadEnds{"gpulog_runs_failed_total", kCounter, "Runs of this job that ended badly, by how.", {"outcome"}},

    kMessages{"gpulog_messages_total", kCounter, "Messages delivered.", {"level"}},
    kChecks{"gpulog_checks_failed_total", kCounter, "Failures of a check or an assert, whether or not they got a line.", {"at"}, {}, kSum},
    kCounted{"gpulog_counted_total", kCounter, "The sum of the amounts given to GPULOG_COUNT.", {"name"}},
    kObserved{"gpulog_observed", kHistogram, "The finite values given to GPULOG_OBSERVE.", {"name"}, kObservationBounds},
    kObservedNonFinite{"gpulog_observed_nonfinite_total", kCounter, "Values given to GPULOG_OBSERVE that were NaN or infinite.", {"name"}},

    kLost{"gpulog_records_lost_total", kCounter, "Records not delivered. The reason overrun_steps counts steps, and unwritten counts log lines.", {"reason"}},
    kDiverted{"gpulog_records_diverted_total", kCounter, "Records that the job read itself, while no daemon did."},
    kSeriesDropped{"gpulog_series_dropped_total", kCounter, "Series of this job that found no room under its user's limit."},
    kFill{"gpulog_ring_fill_ratio", kGauge, "The share of a ring that is written and not yet read.", {"source"}},
    kWait{"gpulog_writer_wait_seconds_total", kCounter, "Time during which writers waited for room in a ring."},

    // The producer's own words, so never for HTTP.
    kWaitingFor{"waiting_for", kNote, "", {"source"}, {}, kNone, true},
    kFirstFailedCheck{"first_failed_check", kNote, ""};
// clang-format on

}  // namespace family
}  // namespace gpulog
