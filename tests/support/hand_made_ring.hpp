// A ring in ordinary memory, with the real writers on one side and a real source on the other, and no threads between.
#pragma once

#include <map>
#include <memory>

#include "gpulog/device/array.hpp"
#include "gpulog/device/event_writer.hpp"
#include "producer/rings/catalog_entry.hpp"
#include "reader/drain/annotator.hpp"
#include "reader/drain/commit_window.hpp"
#include "reader/sources/source.hpp"
#include "sinks/lines/json_format.hpp"
#include "sinks/lines/text_format.hpp"
#include "transport/shared_memory.hpp"

namespace gpulog::testing {

inline abi::Description describe_segment(abi::SourceKind kind, u32 slots) {
  abi::Description description{.magic = abi::kSegmentMagic,
                               .version = abi::kSegmentVersion,
                               .kind = kind,
                               .slots = slots,
                               .catalog_bytes = 1 << 14,
                               .cells = abi::kSegmentCells,
                               .records_per_step = 2,
                               .types_per_kernel = 1,
                               .step_magic = abi::kDefaultStepMagic,
                               .first_step = 1,
                               .wait_slots = 8};
  std::memcpy(description.labels, "app\0test", 8);
  return description;
}

class HandMadeRing {
 public:
  explicit HandMadeRing(const abi::Description& description = describe_segment(abi::kEventSource, abi::kMinEventSlots))
      : layout{abi::layout_of(description)},
        memory{create_memfd(layout.bytes)},
        writers_{create_memfd(sizeof(abi::EventControl))} {
    header().description = description;
    if (description.kind == abi::kEventSource)
      control().counters = abi::first_counters(description, at<u64>(layout.totals));
    handle = abi::handle_for(&control(), at<char>(0), description, 2);
    view().grant_room();
  }

  template <class T>
  [[nodiscard]] T* at(u64 offset) const {
    return reinterpret_cast<T*>(memory.mapping.get() + offset);
  }
  [[nodiscard]] abi::Header& header() const { return *at<abi::Header>(0); }
  [[nodiscard]] abi::EventControl& control() const {
    return *reinterpret_cast<abi::EventControl*>(writers_.mapping.get());
  }

  /// Writers never wait here. Returns whether the record was written.
  template <class... Values>
  bool write(abi::Syntax syntax, const std::string& format, const Values&... values) {
    return write_at({detail::clock_ns()}, syntax, format, values...);
  }

  template <class... Values>
  bool write_at(detail::At at, abi::Syntax syntax, const std::string& format, const Values&... values) {
    using Layout = detail::Layout<decltype(fields(values...))>;
    const std::string entry =
        encode_entry({kind, Level::kInfo, syntax, "test.cu", 1, "kernel", name, format.c_str(), Layout::Codes::kText});
    std::vector<detail::Quarter> quarters(entry.size() / sizeof(detail::Quarter));
    std::memcpy(quarters.data(), entry.data(), entry.size());
    const auto site = detail::SiteRef::of(quarters.data(), &states_[entry], static_cast<u32>(entry.size()), kind);
    using detail::Writers;
    const u32 tag = kind == abi::SiteKind::kCheck ? write_record<Writers::kUrgent>(handle, site, fields(values...), at)
                                                  : write_record<Writers::kLane>(handle, site, fields(values...), at);
    return tag != detail::kDroppedTag;
  }

  [[nodiscard]] SegmentView view() const { return {memory.mapping, memory.bytes}; }
  [[nodiscard]] Ring ring() const { return describe_ring(view().description(), {"host", "user", 0}, "memfd"); }

  /// Replaces the reader, as a restart of the daemon does.
  void attach() {
    const Ring ring = this->ring();
    source = Source::open(view(), ring);
    annotator_.emplace(source->sites());
    json_.emplace(ring);
    text_.emplace(ring, false);
  }

  /// Polls and commits one batch, `later` than the last, and returns its lines' messages.
  std::vector<std::string> read(Clock::duration later = {}, Ending ending = Ending::kNone) {
    if (!source) attach();
    source->poll(batch, {now_ += later, ending});
    annotator_->annotate(batch);
    std::vector<std::string> messages;
    std::vector<const Record*> lines;
    for (const Site* site : batch.new_sites) json_->prepare(*site), text_->prepare(*site);
    for (const Record& record : batch.records) {
      if (!record.site->routes.line) continue;
      Buffer text;
      text_->append_message(text, record, batch.payload(record));
      messages.emplace_back(text.view());
      lines.push_back(&record);
    }
    json.truncate(0);
    json_->append(json, batch, lines);
    std::make_shared<CommitWindow>(source->segment(), [] {})->open(batch);  // Complete at once.
    return messages;
  }

  abi::SiteKind kind = abi::SiteKind::kMessage;  ///< Of what `write` writes.
  const char* name = "";
  abi::Handle handle{};
  abi::Layout layout;
  SharedMemory memory;
  std::unique_ptr<Source> source;
  Batch batch;
  Buffer json;  ///< The last batch's lines.

 private:
  SharedMemory writers_;
  std::map<std::string, abi::SiteState> states_;
  Clock::time_point now_ = Clock::now() + std::chrono::milliseconds{1};
  std::optional<Annotator> annotator_;
  std::optional<JsonFormat> json_;
  std::optional<TextFormat> text_;
};

}  // namespace gpulog::testing
