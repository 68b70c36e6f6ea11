// The form in which a trace travels from the readers of rings to whoever writes its file. It is never stored.
#pragma once

#include <string>
#include <vector>

#include "gpulog/abi/tracks.hpp"

namespace gpulog {

enum class SliceKind : u8 {
  kMark,
  kStep,      ///< `mark.value` is its number, and `mark.track` its ring's.
  kDuration,  ///< Of a span or a timer.
  kKernel,    ///< `mark.track` is its stream, and `mark.launch` its GPU.
  kMessage,   ///< `mark.value` is its Level, and `mark.track` the thread of its abi::Origin.
};

struct Slice {
  abi::Mark mark;
  u32 name;  ///< Among the piece's texts. A message's place is the next.
  SliceKind kind;

  [[nodiscard]] u64 end_ns() const { return mark.start_ns + mark.duration_ns; }
  [[nodiscard]] bool is(abi::MarkKind which) const { return kind == SliceKind::kMark && mark.kind == which; }
};

/// What one batch of a ring adds to a trace. On the wire the slices follow, and then the texts, each ending in NUL.
struct PieceHeader {
  u64 session;
  u64 clock_offset_ns;  ///< Of the ring's writers.
  u64 skipped;          ///< Slices of any ring that were left out before this piece.
  u32 on_gpu;           ///< Whether kernels write the ring.
  u32 slices;
  u64 text_bytes;
  u32 is_last = 0;     ///< Set in an empty piece with which the daemon ends a trace.
  u32 unanswered = 0;  ///< With that, how many jobs have not given their last marks.
};

struct Piece {
  /// The first texts. All are escaped for a terminal.
  enum Text : u8 { kJob, kGpu, kFirstName };

  PieceHeader header{};
  std::vector<Slice> slices;
  std::vector<std::string> texts;
};

}  // namespace gpulog
