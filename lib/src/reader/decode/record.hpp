// Records, and the batches in which they travel from a source to the sinks.
#pragma once

#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "gpulog/abi/event_ring.hpp"
#include "reader/decode/buffer.hpp"
#include "reader/decode/clock.hpp"
#include "reader/decode/site.hpp"

namespace gpulog {

struct Record {
  const Site* site = nullptr;
  i64 time_ns = 0;  ///< Unix time.
  u64 step = abi::kNoStep;
  /// The record's position in its ring, so the same whenever it is read. Negative for a line that has no position.
  i64 seq = 0;
  abi::Origin origin{};
  u32 offset = 0;  ///< Of its bytes in the batch.
  u16 bytes = 0;   ///< A step record may stop short of its site's last field.

  // The Annotator's.
  bool turned_non_finite = false;  ///< One of its values is NaN or infinite, and was not in the site's last record.
  u32 phase = 0;                   ///< Its step, or else its number among the site's records, modulo `line_every`.
};

/// A validated record's bytes.
class Payload {
 public:
  Payload(const Site& site, std::string_view bytes) : site_{&site}, bytes_{bytes} {}

  [[nodiscard]] bool has(const Value& value) const { return value.offset + value.bytes() <= bytes_.size(); }

  template <class T>
  [[nodiscard]] T at(std::size_t offset) const {
    T result;
    std::memcpy(&result, bytes_.data() + offset, sizeof result);
    return result;
  }

  /// Any floating-point value narrower than a double.
  [[nodiscard]] float as_float(const Value& value) const;
  /// An integer of up to 64 bits, extended by its sign. Also a bool, a char or a pointer.
  [[nodiscard]] u64 as_integer(const Value& value) const;
  /// Any number.
  [[nodiscard]] double as_double(const Value& value) const {
    return value.type.code == 'f' ? at<float>(value.offset) : widened(value);
  }
  [[nodiscard]] std::string_view as_string(const Value& value) const;
  [[nodiscard]] bool is_cut(const Value& value) const {
    return value.shape.is_run && (at<u16>(value.offset) & abi::kRunCut) != 0;
  }

  /// Of a string or an array.
  struct Elements {
    Value first;
    u32 count;
    u32 columns;

    [[nodiscard]] Value operator[](u32 index) const { return {first.type, first.offset + index * first.type.bytes}; }
  };
  [[nodiscard]] Elements elements(const Value& value) const;

  /// What the elements of a run take. This needs only the values before them.
  [[nodiscard]] u32 run_bytes(const Value& value) const {
    return value.shape.is_run ? (at<u16>(value.offset) & ~abi::kRunCut) * value.type.bytes : 0;
  }

  /// The bytes that the record says it has, from the counts of its runs.
  [[nodiscard]] std::size_t declared_bytes() const { return run_start(site_->value_bytes); }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  [[nodiscard]] double widened(const Value& value) const;
  [[nodiscard]] u32 run_start(u32 offset) const;

  const Site* site_;
  std::string_view bytes_;
};

/// Owns its bytes, so it can be formatted while the source is polled again.
struct Batch {
  static constexpr std::size_t kRecords = 4096;

  /// A word of the segment to change once every sink is done. With `only_if`, unless a writer has changed it since.
  struct Update {
    u64* word;
    u64 value;
    bool conditional = false;
    u64 only_if = 0;
  };

  /// Neighbouring records of one site, which is what a flood consists of.
  struct Run {
    const Site* site;
    std::span<const Record> records;
  };

  Clock::time_point polled;
  WriterClock clock;  ///< By which its records got their times.
  std::size_t most_records = kRecords;
  std::vector<Record> records;
  std::vector<Run> runs;  ///< The Annotator's: all of `records`, in order.
  Buffer data;
  std::vector<const Site*> new_sites;  ///< Sinks must prepare these first.
  std::vector<Update> updates;
  double fill = 0;         ///< The share of the ring that is still unread.
  bool more = false;       ///< Poll again at once.
  bool exclusive = false;  ///< The source cannot go on until this batch is committed.
  bool last = false;

  [[nodiscard]] Payload payload(const Record& record) const {
    return {*record.site, {data.view().data() + record.offset, record.bytes}};
  }
  [[nodiscard]] bool full() const {
    return records.size() >= most_records || data.size() >= most_records * abi::kSlotBytes;
  }
  [[nodiscard]] bool empty() const { return records.empty() && updates.empty() && new_sites.empty() && !last; }

  void add(Record record, const void* bytes, std::size_t size) {
    record.offset = static_cast<u32>(data.size());
    record.bytes = static_cast<u16>(size);
    data.append({static_cast<const char*>(bytes), size});
    records.push_back(record);
  }

  /// For a site whose signature these values match.
  void add_values(Record record, const auto&... values) {
    const std::size_t start = data.size();
    (data.append({reinterpret_cast<const char*>(&values), sizeof values}), ...);
    record.offset = static_cast<u32>(start);
    record.bytes = static_cast<u16>(data.size() - start);
    records.push_back(record);
  }

  void clear() {
    records.clear();
    runs.clear();
    data.truncate(0);
    new_sites.clear();
    updates.clear();
    more = exclusive = last = false;
  }
};

}  // namespace gpulog
