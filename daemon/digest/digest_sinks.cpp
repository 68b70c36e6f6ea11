#include "digest/digest_sinks.hpp"

#include "saved/line_parser.hpp"
#include "sinks/lines/json_format.hpp"
#include "sinks/lines/line_sink.hpp"

namespace gpulog {
namespace {

using FieldRole = Digest::Field::Role;

/// Numbers, which are too many to go by way of lines.
class NumberSink final : public Sink {
 public:
  NumberSink(std::shared_ptr<Digest> digest, const Ring& ring)
      : digest_{std::move(digest)}, sets_pace_{!ring.is_further} {}

  void prepare(const Site& site) override {
    fields_.resize(site.index + 1);
    const std::scoped_lock lock{digest_->mutex};
    for (std::size_t i = 0; i < site.fields.size(); ++i) {
      const auto step = site.fields[i].first_non_finite_step;
      Digest::Field* field = step && *step != abi::kNoStep ? field_of(site, i) : nullptr;
      if (field != nullptr) digest_->note_non_finite(*field, site.fields[i].unreported_value, {*step});
    }
  }

  Work accept(const Batch& batch, const std::shared_ptr<const Delivery>& /*delivery*/) override {
    const std::scoped_lock lock{digest_->mutex};
    for (const auto& [site, records] : batch.runs) {
      if (site->kind != Kind::kStepRecord && site->kind != Kind::kNumbers) continue;
      for (const Record& record : records)
        site->kind == Kind::kStepRecord ? add_values(record, batch.payload(record))
                                        : add_news(record, batch.payload(record));
    }
    return nullptr;
  }

 private:
  Digest::Field* field_of(const Site& site, std::size_t index) {
    std::vector<Digest::Field*>& known = fields_[site.index];
    while (known.size() <= index) {
      known.push_back(digest_->field_of(site.function, site.name, record_kind(site.function, site.fields),
                                        site.fields[known.size()].name));
    }
    return known[index];
  }

  void add_values(const Record& record, const Payload& payload) {
    const std::vector<Value>& values = record.site->values;
    for (std::size_t i = 0; i < values.size() && payload.has(values[i]); ++i) {
      if (Digest::Field* field = field_of(*record.site, i))
        digest_->add(*field, payload.as_double(values[i]), {record.step, record.time_ns});
    }
  }

  void add_news(const Record& record, const Payload& payload) {
    const Role role = record.site->first_role();
    if (role == Role::kSteps && sets_pace_) digest_->note_step({record.step, record.time_ns});
    if (role != Role::kCounted && role != Role::kObserved) return;
    u64 count = 0;
    for (std::size_t i = 0; i < (role == Role::kCounted ? 1 : abi::kBucketCells); ++i) count += payload.at<u64>(8 * i);
    const double sum =
        role == Role::kCounted ? static_cast<double>(count) : payload.at<double>(std::size_t{8} * abi::kSumCell);
    Digest::Field* field =
        digest_->total_of(role == Role::kCounted ? FieldRole::kTotal : FieldRole::kMean, record.site->name);
    if (field == nullptr) return;
    if (role == Role::kObserved && payload.at<u64>(std::size_t{8} * abi::kNonFiniteCell) != 0)
      digest_->note_non_finite(*field, std::nullopt, {digest_->step(), unix_time_ns()});
    if (count != 0 && std::isfinite(sum)) digest_->add_gain(*field, sum, count, record.time_ns);
  }

  std::shared_ptr<Digest> digest_;
  bool sets_pace_;
  std::vector<std::vector<Digest::Field*>> fields_;  ///< By site, as far as they have been written.
};

/// The few lines that tell of trouble are read as a report reads them, so that both say the same.
class LineDestination final : public Destination {
 public:
  explicit LineDestination(std::shared_ptr<Digest> digest) : digest_{std::move(digest)} {}

  void submit(const void* /*sender*/, std::shared_ptr<const Chunk> chunk, Done done) override {
    LineParser parser;
    for (const Line& line : parser.parse(chunk->text.view()).lines) {
      const std::scoped_lock lock{digest_->mutex};
      digest_->note(line);
    }
    done(0);
  }

 private:
  std::shared_ptr<Digest> digest_;
};

}  // namespace

void add_digest_sinks(const std::shared_ptr<Digest>& digest, const Ring& ring,
                      std::vector<std::unique_ptr<Sink>>& sinks) {
  sinks.push_back(std::make_unique<NumberSink>(digest, ring));
  const auto is_first_or_event = [seen = std::vector<bool>{}](const Record& record, Clock::time_point) mutable {
    const u32 index = record.site->index;
    if (index < seen.size() && seen[index]) return false;
    seen.resize(std::max<std::size_t>(seen.size(), index + 1));
    seen[index] = record.site->kind != Kind::kEvent;
    return true;
  };
  sinks.push_back(std::make_unique<LineSink>(
      std::make_unique<JsonFormat>(ring), std::make_shared<LineDestination>(digest),
      LineSink::Options{
          .takes_site = [](const Site& site) { return Troubles::concerns(site.level, site.kind == Kind::kEvent); },
          .takes_record = is_first_or_event,
          .loss = std::nullopt}));
}

}  // namespace gpulog
