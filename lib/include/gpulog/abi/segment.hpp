// A segment is one block of shared host memory that holds one ring and all that a reader needs to resume it.
// Everything is little-endian. Separately built programs share these bytes: moving a field needs a new kSegmentVersion.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::abi {

inline constexpr u64 kSegmentMagic = 0x00676f6c75706700;  // "\0gpulog\0"
inline constexpr u32 kSegmentVersion = 6;
inline constexpr u32 kSlotBytes = 64;
inline constexpr u32 kSlotWords = kSlotBytes / 4;
inline constexpr u32 kMaxSlots = 1U << 24;
inline constexpr u32 kLabelBytes = 3072;
inline constexpr u64 kPageBytes = 4096;

enum SourceKind : u8 { kStepSource = 1, kEventSource = 2 };

/// Written by the producer before it shares the segment, and never again.
struct Description {
  u64 magic;
  u32 version;
  u32 kind;  ///< A SourceKind.
  u64 session;
  u32 ring;  ///< Numbers the session's segments.
  u32 pid;   ///< As the producer sees it, which in a container is not as the daemon would.
  u32 slots;
  u32 catalog_bytes;
  u32 cells;       ///< How many totals there is room for.
  u32 line_every;  ///< Step records become lines in every Nth step.
  u32 records_per_step;
  u32 types_per_kernel;
  u32 step_magic;
  u32 on_gpu;  ///< Whether kernels write it, or host threads.
  u64 first_step;
  u32 wait_slots;  ///< How many open waits there is room for.
  u32 is_further;  ///< Set for a step ring that was opened beside another. Its series are labelled with `ring`.
  char labels[kLabelBytes];  ///< Name, NUL, value, NUL, and so on; an empty name ends the list.
};

enum StatusFlag : u8 {
  kClosed = 1,      ///< The producer has finished with this ring.
  kFaulted = 2,     ///< Its CUDA context is dead: no writer will finish, and the totals are lower bounds.
  kOwnCounter = 4,  ///< The program holds the step counter's address, so steps may advance without a tick.
  kPaused = 8,      ///< The program has said that its steps stop on purpose.
};

/// Kept current by the producer's library.
struct alignas(64) Status {
  u64 owner;            ///< Who may read: 0 for the library, or the token of a connection to a daemon.
  u64 flags;            ///< StatusFlag bits.
  u64 clock_offset_ns;  ///< The writers' clock plus this, modulo 2^64, is Unix time.
  u64 claimed;          ///< A recent position of the writers, or value of the step counter.
  u64 totals_version;   ///< Changes after the totals have been refreshed.
  u64 open_waits;       ///< How many of the wait slots are in use.
  u64 flush_requested;  ///< Answered by Progress::flush_done.
  u64 exit_status;      ///< Set before kClosed, if the program is ending with one that is not zero.
};

/// What the library tells the writers that have no room. Only with the first do they wait: it masks a sign.
inline constexpr u64 kPatient = ~0ULL;
inline constexpr u64 kGivenUp = 1;    ///< The reader's next move makes it kPatient again.
inline constexpr u64 kNeverWait = 0;  ///< Zero, so that the blank pages which replace a closed ring hold up nobody.

/// Written by the reader, but for `patience`.
struct alignas(64) Progress {
  u64 cursor;    ///< The first position, or step, whose room is not yet released.
  u64 patience;  ///< Written by the library. In a step ring these two are the Grant.
  u64 flush_done;
  u64 own_lines;  ///< How many negative sequence numbers have been handed out.
  u64 seq_shift;  ///< Added to a step's number before it becomes a sequence number; grows when steps go backwards.
  /// Grows while the reader is alive and owes this ring work: its lines are being written, or other rings come first.
  u64 heartbeat;
  u64 non_finite_fields;  ///< How many NonFiniteField entries are in use.
  u64 diverted_reported;  ///< How much of Diversion::kept a daemon has reported.
  u64 unkept_reported;    ///< Likewise of Diversion::unkept.
  u64 urgent_quarters;    ///< How many of those before the cursor were of kUrgentShare.
  u64 open_spans;         ///< Launches that have pieces before the cursor, and no duration yet.
  u64 newest_span_ns;     ///< When the newest of those pieces ended, on the writers' clock.
};

/// When a field was first NaN or infinite, so that the ring's next reader does not take a later step for the first.
struct NonFiniteField {
  u64 field;  ///< The site's id, and above 32 bits the field's position.
  u64 step;   ///< And above 56 bits, until a daemon has told of it: 1 for NaN, 2 for infinity and 3 for its negative.
};

/// What the library has read in place of a daemon. Written by the library, while it owns the segment.
struct alignas(64) Diversion {
  u64 kept;         ///< Records that went to `place`.
  u64 unkept;       ///< Records that it could not write there.
  char place[496];  ///< Ends at the first NUL.
};

/// Written by the tick with one 16-byte store. Both words are zero until the first tick.
struct alignas(64) StepHead {
  u64 announced;  ///< The newest step. Every earlier one is complete.
  u64 granted;    ///< The newest step whose writers may have started: behind `announced` while the tick waits.
};

struct Header {
  Description description;
  Status status;
  Progress progress;
  StepHead head;
  Diversion diversion;
};
static_assert(sizeof(Description) == 80 + kLabelBytes && sizeof(Header) == 3968);

/// Totals are 64-bit cells that writers add to. These come first; sites claim the rest.
enum Total : u8 {
  kUncounted,  ///< First, since cell zero is what a site gets when there is no room for its own.
  kDropped,
  kWaitedNs,
  kReplaced,
  kTruncated,
  kBadId,
  kWrongSide,
  kUntimed,
  kFaults,
  kFixedTotals = 16
};

/// An event ring's room is divided, so that a flood of messages leaves some for failed checks and asserts.
enum Share : u8 { kCommonShare, kUrgentShare, kShares };

struct alignas(16) Grant {
  u64 limit;     ///< Written by the reader: how far the claims of a share may reach.
  u64 patience;  ///< Written by the library.
};

/// The link serves reads of one line in turn, and thousands of warps may ask at once, so there are copies.
struct alignas(128) Grants {
  Grant shares[kShares];
};
inline constexpr u32 kGrantCopies = kPageBytes / sizeof(Grants);
inline constexpr u32 kWaitMarkShift = 20;

/// For writers that have no room. It follows the header's page.
struct Mailbox {
  /// One that waits sets the byte for the present millisecond or so. The library counts and clears them.
  u8 marks[1U << (32 - kWaitMarkShift)];
  Grants grants[kGrantCopies];  ///< Of an event ring. A step ring has one Grant, at the start of Progress.
};

GPULOG_HD inline Mailbox* mailbox_of(Header* header) {
  return reinterpret_cast<Mailbox*>(reinterpret_cast<char*>(header) + kPageBytes);
}
GPULOG_HD inline Header* header_of(Mailbox* mailbox) {
  return reinterpret_cast<Header*>(reinterpret_cast<char*>(mailbox) - kPageBytes);
}

/// A group of an event ring never wraps: it runs on into this many slots after the last.
inline constexpr u32 kOverhangSlots = 3200;

/// Where the parts of a segment start, in bytes. Readers derive this, so no offset has to be trusted.
struct Layout {
  u64 totals;     ///< `cells` words, written by the producer.
  u64 accounted;  ///< `cells` words, written by the reader: how much of each total it has reported.
  u64 catalog;
  u64 waits;  ///< Event rings: `wait_slots` of Wait, written by the producer.
  u64 ticks;  ///< Step rings: a power of two of 16-byte Tick entries, indexed by step.
  u64 tick_count;
  u64 delivered;   ///< Step rings: two words for each record of a step, written by the reader.
  u64 non_finite;  ///< `non_finite_count` of NonFiniteField, written by the reader.
  u64 non_finite_count;
  u64 slots;
  u64 bytes;
};

GPULOG_HD constexpr Layout layout_of(const Description& description) {
  const u64 per_step = description.kind == kStepSource ? description.records_per_step : 0;
  Layout layout{};
  layout.totals = kPageBytes + sizeof(Mailbox);
  layout.accounted = layout.totals + round_up<u64>(description.cells * 8ULL, kSlotBytes);
  layout.catalog = layout.accounted + round_up<u64>(description.cells * 8ULL, kSlotBytes);
  layout.waits = layout.catalog + round_up<u64>(description.catalog_bytes, kSlotBytes);
  layout.ticks = layout.waits + u64{description.wait_slots} * kSlotBytes;
  layout.tick_count = per_step == 0 ? 0 : power_of_two_from(description.slots / per_step);
  layout.delivered = layout.ticks + layout.tick_count * 16;
  layout.non_finite = layout.delivered + per_step * 16;
  layout.non_finite_count = per_step == 0 ? description.catalog_bytes / 128 : per_step * 12;
  layout.slots = round_up(layout.non_finite + layout.non_finite_count * sizeof(NonFiniteField), kPageBytes);
  layout.bytes = layout.slots + (u64{description.slots} + (per_step == 0 ? kOverhangSlots : 0)) * kSlotBytes;
  return layout;
}

}  // namespace gpulog::abi
