// The catalog describes sites. It is an append-only list of entries, each starting on a multiple of kCatalogUnit.
// An entry arrives in quarters of 16 bytes, in any order. None of them starts with 8 zeros, so it is whole once none
// does.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::abi {

inline constexpr u32 kCatalogUnit = 32;
inline constexpr u32 kMaxCatalogBytes = 1U << 21;
inline constexpr u32 kMaxEntryBytes = 32768;
inline constexpr u32 kMaxNameBytes = 256;  ///< Of anything that becomes a label.

/// A site's id is the offset of its entry in units. Entries end by this one, which a site gets if there is no room.
inline constexpr u32 kSiteWithoutRoom = 0xfffc;
inline constexpr u32 kSiteIds = 0x10000;

enum class SiteKind : u8 {
  kStepRecord,
  kMessage,
  kCheck,
  kAssert,
  kCounter,
  kHistogram,
  kDuration,
  kWait,
  kMeasurement,
  kFigures,         ///< A measurement that a watcher took of a tensor, and the program did not name itself.
  kSpan,            ///< Its records are the SpanPiece of abi/scopes.hpp.
  kSampledFigures,  ///< kFigures of some steps only, so that their NaNs say nothing of how many there were, or when.
  kFinding,         ///< A message that says how a job went wrong.
  kRegion,          ///< Has no records: it describes marks of gpulog/abi/tracks.hpp.
  kMark,            ///< Its records are the Mark of that header, and it has the name of their region.
  kCount
};
enum class Syntax : u8 { kBraces, kPrintf, kStream, kCount };

/// Followed by NUL-terminated strings: file, function, name, format, signature, instance, and then any field names.
/// The instance is the compiler's name for an instantiation of a template, and otherwise empty.
/// For a step record, `function` is the kernel's name. For a check, `name` is the condition.
/// A measurement is a step record of the event ring, with fields of any type; its format is their names, one to a line.
struct EntryHeader {
  u16 bytes;  ///< Of the whole entry, a multiple of kCatalogUnit.
  u16 cell;   ///< The first of the site's totals; for a wait or a span, its table. Zero for none.
  u8 kind;    ///< A SiteKind.
  u8 level;
  u8 syntax;
  u8 unused;
  u32 line;
  u8 kernel_id;
  u8 record_type;
  u16 field_names;
};
static_assert(sizeof(EntryHeader) == 16);

/// What an entry says.
struct Entry {
  SiteKind kind = SiteKind::kMessage;
  Level level = Level::kInfo;
  Syntax syntax = Syntax::kBraces;
  const char* file = "";
  u32 line = 0;
  const char* function = "";
  const char* name = "";
  const char* format = "";
  const char* signature = "";
  const char* instance = "";
  const char* format_start = "";  ///< Goes before `format`.
  u8 kernel_id = 0;
  u8 record_type = 0;
  const char* const* field_names = nullptr;
  u32 field_count = 0;
};

/// Lays an entry out in zeroed memory, as the compiler does for a macro and the library for a site made at run time.
class EntryEncoder {
 public:
  /// With a null `to` it only measures. An instance is cut to leave room for the other strings.
  GPULOG_HD constexpr EntryEncoder(const Entry& entry, char* to) : to_{to} {
    const char* const texts[] = {entry.file, entry.function, entry.name};
    for (const char* text : texts) add_string(text);
    add_text(entry.format_start);
    add_string(entry.format);
    add_string(entry.signature);
    add_text(entry.instance, kMaxEntryBytes - 1);
    ++end_;
    for (u32 i = 0; i < entry.field_count; ++i) add_string(entry.field_names[i]);
    for (u32 at = end_; to != nullptr && at < bytes(); ++at) to[at] = kPadding;
    const u32 header[] = {
        bytes(),
        static_cast<u32>(entry.kind) | static_cast<u32>(entry.level) << 8 | static_cast<u32>(entry.syntax) << 16,
        entry.line, entry.kernel_id | u32{entry.record_type} << 8 | entry.field_count << 16};
    constexpr u32 kBytes = sizeof header;
    for (u32 i = 0; to != nullptr && i < kBytes; ++i) to[i] = static_cast<char>(header[i / 4] >> i % 4 * 8);
  }

  [[nodiscard]] GPULOG_HD constexpr u32 bytes() const { return round_up(end_, kCatalogUnit); }

 private:
  static constexpr char kPadding = '~';

  GPULOG_HD constexpr void add_text(const char* text, u32 limit = ~0U) {
    for (; *text != 0 && end_ < limit; ++text, ++end_) {
      if (to_ != nullptr) to_[end_] = *text;
    }
  }
  GPULOG_HD constexpr void add_string(const char* text) {
    add_text(text);
    ++end_;
  }

  char* to_;
  u32 end_ = sizeof(EntryHeader);
};

/// A histogram's cells: values up to zero, then up to each power of two in turn, then larger ones, then the rest.
inline constexpr int kSmallestBucketExponent = -20;
inline constexpr int kLargestBucketExponent = 32;
inline constexpr u32 kBucketCells = kLargestBucketExponent - kSmallestBucketExponent + 3;
inline constexpr u32 kNonFiniteCell = kBucketCells;
inline constexpr u32 kSumCell = kBucketCells + 1;  ///< Holds a double.
inline constexpr u32 kHistogramCells = kBucketCells + 2;

GPULOG_HD constexpr u32 cells_of(SiteKind kind) {
  if (kind == SiteKind::kHistogram) return kHistogramCells;
  return kind == SiteKind::kCounter ? 1 : 0;
}

/// The cell that counts the float or the double with these bits. It has no branch.
template <class Bits>
GPULOG_HD constexpr u32 bucket_of(Bits bits) {
  constexpr int kFractionBits = sizeof(Bits) == 4 ? 23 : 52;
  constexpr int kBias = sizeof(Bits) == 4 ? 127 : 1023;
  constexpr Bits kInfinity = Bits{2 * kBias + 1} << kFractionBits;
  // By the exponent of the first power of two at or above the value.
  int cell = static_cast<int>((bits - 1) >> kFractionBits) - kBias + 2 - kSmallestBucketExponent;
  cell = cell < 1 ? 1 : cell;
  cell = cell < int{kBucketCells} - 1 ? cell : int{kBucketCells} - 1;
  cell = bits - 1 < kInfinity ? cell : 0;
  return (bits & kInfinity) == kInfinity ? kNonFiniteCell : static_cast<u32>(cell);
}

}  // namespace gpulog::abi
