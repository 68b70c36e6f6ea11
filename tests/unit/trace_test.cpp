// How a trace keeps, joins and sums its slices.
#include <gmock/gmock.h>

#include "sinks/trace/region_table.hpp"
#include "sinks/trace/trace_events.hpp"

namespace gpulog::testing {
namespace {

using abi::MarkKind;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// One mark of the first block, as it travels.
std::string piece(const std::string& name, u32 track, u64 start, u64 end, MarkKind kind = MarkKind::kRegion,
                  u32 launch = 0) {
  const std::string texts = std::string{"job"} + '\0' + '0' + '\0' + name + '\0';
  const PieceHeader header{1, 0, 0, 1, 1, texts.size()};
  const Slice slice{
      {.start_ns = start, .duration_ns = end - start, .launch = launch, .track = track, .kind = kind, .on_gpu = 1},
      Piece::kFirstName,
      SliceKind::kMark};
  return std::string{reinterpret_cast<const char*>(&header), sizeof header} +
         std::string{reinterpret_cast<const char*>(&slice), sizeof slice} + texts;
}

std::vector<u64> ends_of(const Trace& trace) {
  std::vector<u64> ends;
  for (const Track& track : trace.tracks()) {
    for (const Track::Entry& entry : track.entries) ends.push_back(entry.slice->end_ns());
  }
  return ends;
}

std::string file_of(const Trace& trace) {
  const TraceEvents events{trace, trace.tracks()};
  Buffer text;
  for (std::size_t part = 0; part < events.parts(); ++part) events.append(text, part);
  return std::string{text.view()};
}

TEST(Traces, OnlyWholePiecesAreTaken) {
  const std::string one = piece("a", 0, 1, 2);
  for (std::size_t more = 0; more < one.size(); ++more) EXPECT_EQ(Trace{}.add(one + one.substr(0, more)), one.size());
}

TEST(Traces, TheOldestSlicesGiveWayAndAreCounted) {
  Trace trace{400};
  for (u64 end = 1; end <= 10; ++end) trace.add(piece("a", 0, end - 1, end));
  EXPECT_THAT(ends_of(trace), ElementsAre(9, 10));
  EXPECT_THAT(file_of(trace), HasSubstr(R"("left_out":8)"));
}

TEST(Traces, TheLastLanesToLeaveARegionEndIt) {
  Trace trace;
  trace.add(piece("a", 0, 10, 20) + piece("b", 0, 25, 28) + piece("a", 0, 10, 30) + piece("a", 0, 30, 40));
  EXPECT_THAT(ends_of(trace), ElementsAre(28, 30, 40));
}

/// The list of open waits with this number, as of `now`. All were first seen at 15.
std::string wait_list(u32 number, u64 now, int waits) {
  std::string pieces = piece("", 0, 0, 0, MarkKind::kWaitList, number);
  for (; waits != 0; --waits) pieces += piece("w", 0, 15, now, MarkKind::kOpenWait, number);
  return pieces;
}

TEST(Traces, OnlyTheNewestListOfOpenWaitsCounts) {
  Trace trace;
  trace.add(wait_list(1, 20, 1) + wait_list(2, 30, 3));
  EXPECT_THAT(ends_of(trace), ElementsAre(30, 30, 30));
  trace.add(wait_list(3, 40, 0));
  EXPECT_THAT(ends_of(trace), ElementsAre());
}

TEST(Traces, AWaitIsOpenUntilAMarkEndsAfterItWasLastSeen) {
  Trace trace;
  trace.add(piece("w", 0, 12, 25) + wait_list(1, 30, 1));
  EXPECT_THAT(ends_of(trace), ElementsAre(25, 30));
  trace.add(piece("w", 0, 10, 35));
  EXPECT_THAT(ends_of(trace), ElementsAre(25, 35));
}

TEST(Traces, ARecursionCountsOnceInItsShare) {
  Trace trace;
  trace.add(piece("a", 0, 200, 300) + piece("a", 0, 100, 400) + piece("a", 0, 0, 500) + piece("b", 0, 500, 1000));
  EXPECT_THAT(region_table(trace, trace.tracks()), ContainsRegex(" 3 [^\n]* 50.0%  a\n"));
}

TEST(Traces, SlicesThatCrossGetATrackEach) {
  Trace trace;
  trace.add(piece("a", 3, 10, 30) + piece("b", 3, 20, 40));
  EXPECT_THAT(file_of(trace), HasSubstr("warp 03 (2)"));
  for (u64 i = 1; i <= TraceEvents::kMostLanes; ++i) trace.add(piece("a", 4, i, 1000 + i));
  trace.add(piece("a", 4, 999, 2000));
  EXPECT_THAT(file_of(trace), HasSubstr(R"("left_out":1)"));
}

TEST(Traces, WarpsWithTheSameRegionsShareATable) {
  Trace trace;
  trace.add(piece("load", 0, 0, 1000));
  for (const u32 warp : {1, 2}) trace.add(piece("wait", warp, 0, 300) + piece("multiply", warp, 300, 1000));
  const std::string table = region_table(trace, trace.tracks());
  EXPECT_THAT(table, ContainsRegex("in 2 warps\n +2 [^\n]* 70.0%  multiply\n +2 [^\n]* 30.0%  wait\n"));
  EXPECT_THAT(table, ContainsRegex("in 1 warp\n +1 [^\n]* 100.0%  load\n"));
}

TEST(Traces, AClockFollowsItsDriftBetweenMeasurements) {
  TraceClock clock;
  clock.guess(5);
  EXPECT_EQ(clock.to_unix(10), 15);
  clock.add_point(0, 1000);
  clock.add_point(1'000'000'000, 3000);
  EXPECT_EQ(clock.to_unix(500'000'000), 500'002'000);
  EXPECT_EQ(clock.to_unix(2'000'000'000), 2'000'005'000);
}

}  // namespace
}  // namespace gpulog::testing
