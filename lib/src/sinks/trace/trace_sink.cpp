#include "sinks/trace/trace_sink.hpp"

#include <fmt/format.h>

#include <cmath>
#include <unordered_map>

#include "sinks/lines/text_format.hpp"
#include "sinks/trace/piece.hpp"

namespace gpulog {
namespace {

class PieceEncoder {
 public:
  PieceEncoder(const Ring& ring, const Batch& batch) : ring_{ring}, batch_{batch} {
    chunk_->text.end_at(chunk_->text.room(sizeof(PieceHeader) + batch.records.size() * sizeof(Slice)) +
                        sizeof(PieceHeader));
    add_text(fmt::format("{} (pid {})", TextHeading::who(ring.label("app"), ring.label("rank")), ring.pid));
    add_text(escaped(ring.label("gpu"), Escaping::kTerminal));
  }

  void add_run(const Site& site, std::span<const Record> records) {
    if (site.routes.line && site.kind != Kind::kStepRecord) return add_messages(site, records);
    const Role role = site.first_role();
    if (role != Role::kMark && role != Role::kDurationNs && role != Role::kSteps) return;
    const auto [known, is_new] = names_.try_emplace(&site);
    if (is_new) known->second = add_text(escaped(site.name, Escaping::kTerminal));
    for (const Record& record : records) add_timed(role, record, known->second);
  }

  /// Null if it has no slice.
  std::shared_ptr<const Chunk> finish() {
    if (chunk_->records == 0) return nullptr;
    const PieceHeader header{ring_.session,          batch_.clock.offset_ns(),          0,
                             ring_.on_gpu ? 1U : 0U, static_cast<u32>(chunk_->records), texts_.size()};
    std::memcpy(chunk_->text.room(0) - chunk_->text.size(), &header, sizeof header);
    chunk_->text.append(texts_.view());
    return chunk_;
  }

 private:
  u32 add_text(std::string_view text) {
    texts_.append(text);
    texts_.append('\0');
    return text_count_++;
  }

  void add(const abi::Mark& mark, u32 name, SliceKind kind) {
    Slice slice;  // NOLINT(cppcoreguidelines-pro-type-member-init): its padding too must not show the daemon's memory.
    std::memset(&slice, 0, sizeof slice);
    std::memcpy(&slice.mark, &mark, abi::kMarkBytes);
    slice.name = name;
    slice.kind = kind;
    chunk_->text.append({reinterpret_cast<const char*>(&slice), sizeof slice});
    ++chunk_->records;
  }

  [[nodiscard]] abi::Mark ending_at(const Record& record, u64 duration_ns) const {
    return {.start_ns = batch_.clock.from_unix(record.time_ns) - duration_ns,
            .duration_ns = duration_ns,
            .block_x = record.origin.block_x,
            .block_yz = record.origin.block_yz,
            .on_gpu = static_cast<u8>(ring_.on_gpu ? 1 : 0)};
  }

  void add_timed(Role role, const Record& record, u32 name) {
    const Payload payload = batch_.payload(record);
    if (role == Role::kMark) {
      abi::Mark mark{};
      std::memcpy(&mark, payload.bytes().data(), abi::kMarkBytes);
      return add(mark, name, SliceKind::kMark);
    }
    const auto first = payload.at<u64>(0);
    if (role == Role::kSteps) {
      if (first == 0) return;
      abi::Mark step =
          ending_at(record, static_cast<u64>(std::round(payload.at<double>(8) * static_cast<double>(first) * 1e9)));
      step.value = record.step - first;
      step.track = ring_.is_further ? ring_.number : 0;
      return add(step, name, SliceKind::kStep);
    }
    abi::Mark duration = ending_at(record, first);
    if (record.site->fields.size() == 1) return add(duration, name, SliceKind::kDuration);
    duration.launch = payload.at<u32>(8);
    duration.track = payload.at<u32>(12);
    add(duration, name, SliceKind::kKernel);
  }

  void add_messages(const Site& site, std::span<const Record> records) {
    if (site.line_every == 0) return;
    const MessageText& message = messages_.try_emplace(&site, site, Escaping::kTerminal).first->second;
    const std::string place = escaped(site.kind == Kind::kEvent ? site.name : site.place(), Escaping::kTerminal);
    Buffer text;
    for (const Record& record : records) {
      if (record.phase != 0) continue;
      text.truncate(0);
      message.append(text, batch_.payload(record));
      abi::Mark mark = ending_at(record, 0);
      mark.value = static_cast<u64>(site.level);
      mark.track = record.origin.thread;
      add(mark, add_text(text.view()), SliceKind::kMessage);
      add_text(place);
    }
  }

  const Ring& ring_;
  const Batch& batch_;
  std::shared_ptr<Chunk> chunk_ = std::make_shared<Chunk>();
  Buffer texts_;
  u32 text_count_ = 0;
  std::unordered_map<const Site*, u32> names_;
  std::unordered_map<const Site*, MessageText> messages_;
};

class TraceSink final : public Sink {
 public:
  TraceSink(Ring ring, std::shared_ptr<Destination> destination)
      : ring_{std::move(ring)}, destination_{std::move(destination)} {}

  void prepare(const Site& /*site*/) override {}

  Work accept(const Batch& batch, const std::shared_ptr<const Delivery>& /*delivery*/) override {
    if (batch.runs.empty() || destination_->lowest_level() == Level::kOff) return nullptr;
    PieceEncoder piece{ring_, batch};
    for (const auto& [site, records] : batch.runs) piece.add_run(*site, records);
    if (auto chunk = piece.finish()) destination_->submit(this, std::move(chunk), [](u64 /*lost*/) {});
    return nullptr;
  }

 private:
  Ring ring_;
  std::shared_ptr<Destination> destination_;
};

}  // namespace

std::unique_ptr<Sink> make_trace_sink(const Ring& ring, std::shared_ptr<Destination> destination) {
  return std::make_unique<TraceSink>(ring, std::move(destination));
}

}  // namespace gpulog
