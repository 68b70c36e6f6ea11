// The tracks on which GPULOG_REGION leaves its marks. They lie in the writers' memory, and only the library reads them.
//
// A track belongs to a place on a multiprocessor, or to a host thread. It is a ring of slots that overwrites its
// oldest.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::abi {

struct alignas(16) TrackHead {
  u32 slots;      ///< How many have been written, modulo kSlotCycle.
  u32 signature;  ///< A hash of the last context, and of which kSlotsPerContext it stood in.
  u64 bias;       ///< With `slots`, how many marks have. So a mark need not count itself.

  [[nodiscard]] GPULOG_HD constexpr u64 marks() const { return bias + slots; }
};

/// A region's mark, or half of a context. The context is written before a mark for which the last does not hold.
struct alignas(16) TrackSlot {
  u32 tag;  ///< From track_tag().
  /// A mark: the low halves of the value, the start and the end. The first half of a context: their high halves,
  /// with Handle::newest_context_ns packed above that of the start.
  /// Its second half: the block, as in Origin, and the launch.
  u32 words[3];
};

inline constexpr u32 kTrackSlots = 2048;
inline constexpr u32 kSlotCycle = 1U << 31;

/// One pointer serves for both. No other warp stores to these lines of the cache, which would make a load three times
/// as slow.
struct Track {
  alignas(128) TrackHead head;
  alignas(128) TrackSlot slots[kTrackSlots];
};

/// So often there is a context in any case, for the marks that outlive an older one.
inline constexpr u32 kSlotsPerContext = 64;

/// No site has these ids, since the catalog ends before them.
inline constexpr u32 kContextTimes = 0xfffe;
inline constexpr u32 kContextPlace = 0xfffd;

/// The low 16 bits of one word, and above them the middle ones of another. A GPU has an instruction for it.
GPULOG_HD constexpr u32 pack_halves(u32 low, u32 middle) { return (low & 0xffff) | middle >> 8 << 16; }

/// By it a reader knows a slot that is of another lap than it expects.
GPULOG_HD constexpr u32 track_tag(u32 id, u32 slot) { return pack_halves(id, slot); }

struct Tracks {
  u32 last;      ///< The track of every place from this one on. Its marks are only counted.
  Track* first;  ///< Null until a trace is taken.
};

enum class MarkKind : u8 {
  kRegion,    ///< Or a wait.
  kOpenWait,  ///< It had not ended when it was fetched. Its `launch` numbers the list that it is in.
  kWaitList,  ///< Starts the list with the number `launch`, which replaces the earlier ones of the same writers.
  kGap,       ///< `value` marks were overwritten. They ended before `start_ns`, which is when the next one did.
  kPause,     ///< Regions were off meanwhile, while marks were fetched for another trace.
  kClock,     ///< At `start_ns`, adding `value` to the GPU's clock gave Unix time.
};

/// A record of SiteKind::kMark: what the library has made of a track's slots. Times are on the writers' clock.
struct Mark {
  u64 start_ns;
  u64 duration_ns;
  u64 value;
  u32 block_x;  ///< With the next, as in Origin.
  u32 block_yz;
  u32 launch;
  u32 track;
  MarkKind kind;
  char value_code;  ///< Of gpulog/abi/field_type.hpp, or zero for none.
  u8 on_gpu;
  u8 replay;  ///< Changes when a track passes from one replay of a graph to the next, and at times within a launch.
};
inline constexpr char kMarkSignature[] = "QQQIIIIBcBB";
inline constexpr u32 kMarkBytes = 44;  ///< Without its padding.

}  // namespace gpulog::abi
