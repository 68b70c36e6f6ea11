#pragma once

#include "reader/drain/annotator.hpp"
#include "reader/drain/sink.hpp"
#include "sinks/series/gpu_time.hpp"
#include "sinks/series/registry.hpp"

namespace gpulog {

/// Adds one ring's records to its job's series, as the roles of their fields say.
class SeriesSink final : public Sink {
 public:
  SeriesSink(std::shared_ptr<Registry::Lease> lease, const Ring& ring);
  ~SeriesSink() override;

  void prepare(const Site& site) override;
  Work accept(const Batch& batch, const std::shared_ptr<const Delivery>& delivery) override;

 private:
  /// The series of a field with Role::kValue. A non-finite value is counted, and changes nothing else.
  struct Measured {
    Range* range;
    Histogram* sums;
    Counter* non_finite;
    Gauge* first_non_finite;
    bool counts_non_finite;  ///< See Field::counts.
  };
  /// Takes a field's values from a record.
  using Update = std::function<void(const Record&, const Payload&)>;
  /// Where a site's records go.
  struct Target {
    std::vector<Counter*> counters;  ///< Of the records themselves.
    std::vector<Measured> measured;  ///< The first fields. One that was not declared joins when it is first written.
    std::vector<Update> updates;
  };

  /// A series that finds no room is replaced by one that nobody sees.
  template <class T>
  T& series(const Family& family, std::array<std::string, 3> labels = {}, Rank rank = Rank::kEssential);
  template <class T>
  T& unseen(const Family& family);

  void add_measured(Target& target, const Site& site);
  Update update_for(const Site& site, const Field& field);
  Update update_for_export(const Site& site, const Field& field);
  Update update_for_first_failure();
  Update update_for_gpu_time(const Site& site);
  void clear_waiting();
  void measure(Target& target, const Record& record, const Payload& payload, i64 period,
               std::unique_lock<std::mutex>& lock);

  std::shared_ptr<Registry::Lease> lease_;
  JobSeries* job_;
  std::string ring_label_;
  std::string source_;
  bool is_step_ring_;
  std::vector<std::shared_ptr<Series>> held_;
  std::map<const Family*, State> unseen_;
  Gauge* fill_;
  Gauge* last_progress_;
  Gauge* stalled_;
  Note* waiting_for_;
  struct GpuTime {
    Coverage busy;
    Coverage work;
  };
  std::map<u32, GpuTime> gpus_;
  std::vector<Target> targets_;  ///< By site.
};

/// What the series say of a job that has died.
LastState last_state_of(const JobSnapshot& job);

}  // namespace gpulog
