// The stage between a source and its sinks. It says what is notable in a batch, and leaves it to each sink to select.
#pragma once

#include "reader/sources/site_book.hpp"

namespace gpulog {

/// What is known of a producer that ended badly.
struct LastState {
  u64 step = abi::kNoStep;
  std::string open_waits;
  std::string first_failed_check;
};

class Annotator {
 public:
  explicit Annotator(SiteBook& sites) : sites_{&sites} {}

  /// Fills in Batch::runs and each Record's annotations, and adds a warning for a field's first NaN or infinity.
  /// It must see every batch of the ring, in order.
  void annotate(Batch& batch);

  /// Call these before `annotate`.
  void add_death(Batch& batch, const LastState& last);
  void add_failure(Batch& batch, const LastState& last, u64 exit_status);

 private:
  enum class Finiteness : u8 { kAlways, kAgain, kNot };
  struct History {
    u64 records = 0;
    std::vector<Finiteness> values;
  };
  struct First {
    Record record;
    u32 value;
    double number;
  };

  void prepare(const Site& site);
  void check_values(const Batch& batch, Record& record, History& history);
  void annotate_from(Batch& batch, std::size_t first);

  SiteBook* sites_;
  std::vector<History> histories_;  ///< By site.
  std::vector<First> firsts_;
  std::vector<std::size_t> run_ends_;
};

}  // namespace gpulog
