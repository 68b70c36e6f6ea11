// What the rings of a session have in common: a segment, and the writers' own state behind it.
#pragma once

#include "gpulog/abi/control.hpp"
#include "producer/link/link.hpp"
#include "producer/rings/patience.hpp"

namespace gpulog {

/// What a ring needs from its session.
struct RingContext {
  abi::Description description;  ///< With the session's identity filled in.
  OnFullRing on_full;
  Gpu* gpu;  ///< Null for a ring that host threads write.
  Link* link;
};

class WriterSide {
 public:
  WriterSide(const WriterSide&) = delete;
  WriterSide& operator=(const WriterSide&) = delete;
  virtual ~WriterSide() = default;

  [[nodiscard]] const std::shared_ptr<Segment>& segment() const { return segment_; }

  /// Copies the writers' totals and position, and their clock's offset, to where the reader sees them.
  void publish();

  /// Tells the reader that the CUDA context is dead.
  virtual void note_fault() { segment_->set_flag(abi::kFaulted); }
  /// The program has destroyed it.
  virtual void note_reset() {}

  [[nodiscard]] Patience& patience() { return *patience_; }

 protected:
  /// Settles the transport, and gives the segment a reader.
  WriterSide(const RingContext& context, std::string_view catalog);

  /// Zeroed memory that the writers can use atomically. It is never freed.
  template <class T>
  T* allocate(std::size_t bytes) {
    return static_cast<T*>(allocate_bytes(bytes));
  }
  /// All of an allocation.
  void clear(void* memory, std::size_t bytes) const;
  /// Whole words.
  void write(void* to, const void* from, std::size_t bytes) const;

  /// Returns whether any total may have changed.
  virtual bool fetch_totals() = 0;
  bool set_total(u32 cell, u64 value) const;
  [[nodiscard]] u64* segment_totals() const { return segment_->view().words(segment_->view().layout().totals); }

  Gpu* gpu_;
  std::shared_ptr<Segment> segment_;

 private:
  [[nodiscard]] void* allocate_bytes(std::size_t bytes) const;
  void publish_clock() const;

  std::optional<Patience> patience_;
  u64 published_wait_ns_ = 0;
};

}  // namespace gpulog
