#include "sinks/lines/line_sink.hpp"

namespace gpulog {

LineSink::LineSink(std::unique_ptr<LineFormat> format, std::shared_ptr<Destination> destination, Options options)
    : format_{std::move(format)}, destination_{std::move(destination)}, options_{std::move(options)} {}

void LineSink::prepare(const Site& site) {
  // A muted step record still gets a line when one of its values turns non-finite.
  const bool has_lines = site.routes.line && (site.line_every != 0 || site.kind == Kind::kStepRecord);
  wanted_.resize(site.index + 1);
  wanted_.back() = has_lines && (!options_.takes_site || options_.takes_site(site));
  if (wanted_.back()) format_->prepare(site);
}

LineSink::Selection LineSink::select(const Batch& batch) const {
  Selection selected;
  const Level lowest = batch.runs.empty() ? Level::kOff : destination_->lowest_level();
  if (lowest == Level::kOff) return selected;
  for (const auto& [site, records] : batch.runs) {
    if (!wanted_[site->index] || site->level < lowest) continue;
    selected.reserve(batch.records.size());
    for (const Record& record : records) {
      const bool is_due = (site->line_every != 0 && record.phase == 0) || record.turned_non_finite;
      if (is_due && (!options_.takes_record || options_.takes_record(record, batch.polled)))
        selected.push_back(&record);
    }
  }
  return selected;
}

Sink::Work LineSink::accept(const Batch& batch, const std::shared_ptr<const Delivery>& delivery) {
  Selection selected = select(batch);
  has_sent_lately_ = !selected.empty();
  if (selected.empty()) return nullptr;
  return [this, &batch, delivery, selected = std::move(selected), turn = next_turn_++] {
    submit_in_turn(turn, {format(batch, selected), delivery});
  };
}

std::shared_ptr<const Chunk> LineSink::format(const Batch& batch, const Selection& records) {
  const auto chunk = std::make_shared<Chunk>();
  const bool wants_text = destination_->wants_text();
  if (wants_text) chunk->text.reserve(records.size() * (line_bytes_ + line_bytes_ / 8) + 1024);
  const auto is_event = [](const Record* record) { return record->site->kind == Kind::kEvent; };
  for (auto next = records.begin();; ++next) {
    const std::span plain{next, std::find_if(next, records.end(), is_event)};
    if (wants_text) format_->append(chunk->text, batch, plain);
    (wants_text ? chunk->records : chunk->skipped) += plain.size();
    if ((next += std::ssize(plain)) == records.end()) break;
    const std::size_t offset = chunk->text.size();
    format_->append(chunk->text, batch, {next, 1});
    chunk->events.push_back({offset, chunk->text.size() - offset});
  }
  if (wants_text) line_bytes_ = std::min<std::size_t>(chunk->text.size() / records.size(), 512);
  return chunk;
}

void LineSink::break_off() {
  const std::scoped_lock lock{submitting_};
  is_broken_ = true;
  early_.clear();
}

void LineSink::submit_in_turn(u64 turn, Formatted formatted) {
  const std::scoped_lock lock{submitting_};
  if (is_broken_) return;
  early_.emplace(turn, std::move(formatted));
  while (auto next = early_.extract(next_to_submit_)) {
    ++next_to_submit_;
    auto& [chunk, delivery] = next.mapped();
    // It may outlive this sink, if the drain is stopped.
    Destination::Done done = [delivery = std::move(delivery), all = chunk->records + chunk->skipped,
                              loss = options_.loss, on_done = options_.on_done](u64 lost) {
      if (loss) delivery->lose(*loss, lost);
      if (on_done) on_done(all - lost, lost);
    };
    destination_->submit(this, std::move(chunk), std::move(done));
  }
}

}  // namespace gpulog
