#include "reader/sources/segment_view.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "gpulog/abi/control.hpp"
#include "reader/decode/site.hpp"

namespace gpulog {
namespace {

void expect_between(const char* what, u64 value, u64 lowest, u64 highest) {
  if (value < lowest || value > highest)
    throw BadSegment{fmt::format("the segment's {} is {}, expected {} to {}", what, value, lowest, highest)};
}

void validate(const abi::Description& description) {
  if (description.magic != abi::kSegmentMagic) throw BadSegment{"the memory is not a gpulog segment"};
  if (description.version != abi::kSegmentVersion) {
    throw BadSegment{fmt::format("the segment has format version {}, expected {}; upgrade the older side",
                                 description.version, abi::kSegmentVersion)};
  }
  expect_between("kind", description.kind, abi::kStepSource, abi::kEventSource);
  expect_between("catalog size", description.catalog_bytes, 0, abi::kMaxCatalogBytes);
  expect_between("number of totals", description.cells, abi::kFixedTotals, abi::kSegmentCells);
  expect_between("number of wait slots", description.wait_slots, 0, abi::kWarpPlaces);
  if (!std::has_single_bit(description.slots)) throw BadSegment{"the segment's number of slots is not a power of two"};
  if (description.kind != abi::kStepSource) {
    expect_between("number of slots", description.slots, abi::kMinEventSlots, abi::kMaxSlots);
    return;
  }
  expect_between("number of slots", description.slots, 1, abi::kMaxStepSlots);
  expect_between("records_per_step", description.records_per_step, 1,
                 std::min(description.slots, abi::kMaxRecordsPerStep));
  expect_between("types_per_kernel", description.types_per_kernel, 1, abi::kMaxId + 1);
  expect_between("magic", description.step_magic, 1, ~0U);
  expect_between("first step", description.first_step, 1, abi::kMaxFirstStep);
}

}  // namespace

SegmentView::SegmentView(std::shared_ptr<std::byte> mapping, std::size_t bytes) : mapping_{std::move(mapping)} {
  if (bytes < abi::kPageBytes) throw BadSegment{"the segment is too small for its header"};
  auto description = std::make_shared<abi::Description>();
  copy_shared(description.get(), words(0), sizeof *description);
  validate(*description);
  layout_ = abi::layout_of(*description);
  if (layout_.bytes > bytes)
    throw BadSegment{fmt::format("the segment needs {} bytes but has {}", layout_.bytes, bytes)};
  slots_ = words(layout_.slots);
  slot_mask_ = description->slots - 1;
  description_ = std::move(description);
}

std::string SegmentView::catalog_entry(u64 offset) const {
  if (offset + abi::kCatalogUnit > description_->catalog_bytes) return {};
  const u64* entry = words(layout_.catalog + offset);
  const u64 bytes = load_shared(entry) & 0xffff;
  if (bytes % abi::kCatalogUnit != 0 || bytes > abi::kMaxEntryBytes || offset + bytes > description_->catalog_bytes) {
    throw BadSegment{fmt::format("the catalog has an entry of {} bytes at {}", bytes, offset)};
  }
  std::string copy(bytes, '\0');
  for (u64 word = 0; word < bytes / 8; word += 2) {
    if (load_shared(entry + word) == 0) return {};
  }
  copy_shared(copy.data(), entry, bytes);
  return copy;
}

void SegmentView::grant_room() const {
  if (description_->kind != abi::kEventSource) return;
  const u64 urgent = load_shared(&header().progress.urgent_quarters);
  for (const abi::Share share : {abi::kCommonShare, abi::kUrgentShare}) {
    const u64 released = share == abi::kUrgentShare ? urgent : load_shared(&header().progress.cursor) - urgent;
    const u64 limit = abi::limit_of(abi::capacity_of(*description_), share, released);
    if (load_shared(&mailbox().grants[abi::kGrantCopies - 1].shares[share].limit) == limit) continue;
    for (abi::Grants& copy : mailbox().grants) store_shared(&copy.shares[share].limit, limit);
  }
}

void SegmentView::set_patience(u64 patience, std::optional<u64> only_if) const {
  const auto set = [&](u64* word) {
    only_if ? replace_shared(word, *only_if, patience) : store_shared(word, patience);
  };
  if (description_->kind == abi::kEventSource) {
    for (abi::Grants& copy : mailbox().grants) {
      for (abi::Grant& grant : copy.shares) set(&grant.patience);
    }
  }
  set(&header().progress.patience);
}

}  // namespace gpulog
