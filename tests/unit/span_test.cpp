// How the reader joins the pieces that a kernel's spans write.
#include <gmock/gmock.h>

#include "support/hand_made_ring.hpp"

namespace gpulog::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAre;

class Spans : public ::testing::Test {
 protected:
  static constexpr u64 kEpoch = 1'800'000'000'000'000'000;

  Spans() {
    ring.kind = abi::SiteKind::kSpan;
    ring.name = "tile";
  }

  /// `seen` is the end of the newest piece that the multiprocessor's constant cache knows of.
  void piece(u32 launch, u32 block, u64 start, u64 end, u64 seen = 0) {
    marked(launch, block, abi::entry_mark(kEpoch + start, launch), end, seen);
  }
  void marked(u32 launch, u32 block, u64 mark, u64 end, u64 seen = 0, u32 strangers = 0) {
    const u64 lowest_block = abi::block_mark(block, static_cast<u32>(kEpoch + alive.value_or(end)));
    ring.write_at({kEpoch + end, lowest_block, strangers}, abi::Syntax::kBraces, "", mark, kEpoch + seen, launch);
  }

  /// Those of the pieces so far, and `later` those of the launches that have been quiet.
  std::vector<u64> durations(Clock::duration later = 2s) {
    std::vector<u64> found;
    for (const Clock::duration wait : {Clock::duration{}, later}) {
      for (const std::string& line : ring.read(wait)) lines += line;
      for (const Record& record : ring.batch.records) {
        if (record.site->name == "tile") found.push_back(ring.batch.payload(record).at<u64>(0));
      }
    }
    return found;
  }

  u64& open_slots() const { return ring.at<u64>(ring.layout.totals)[abi::kEventCells + 1]; }

  HandMadeRing ring;
  std::string lines;
  std::optional<u64> alive;  ///< When the blocks began the loop around the span, if there is one.
};

TEST_F(Spans, ALaunchRunsFromItsFirstEntryToItsLastExitAcrossGaps) {
  piece(1, 1, 110, 150);
  piece(1, 0, 100, 160);
  piece(1, 0, 500, 600);
  piece(1, 0, 660, 650);
  marked(1, 0, 0, 700);
  EXPECT_THAT(durations(), ElementsAre(600));
}

TEST_F(Spans, ALoopOfManySecondsIsOneLaunchThoughItsCacheIsFilledAnewAtEachTurn) {
  constexpr u64 kTurn = 100'000'000;
  alive = 0;
  for (u64 turn = 1; turn <= 100; ++turn) piece(1, 0, turn * kTurn, turn * kTurn + 10, (turn - 1) * kTurn + 10);
  EXPECT_THAT(durations(), ElementsAre(99 * kTurn + 10));
}

TEST_F(Spans, ReplaysAreCutAtTheirFirstBlockThoughALowerOneOfItsStripeFollows) {
  for (u64 start = 1000, seen = 0; start <= 4000; seen = start + 30, start += 1000) {
    piece(1, abi::kSpanStripes, start, start + 10, seen);
    piece(1, 0, start + 20, start + 30, start + 10);
  }
  EXPECT_THAT(durations(), ElementsAre(30, 30, 30, 30));
}

TEST_F(Spans, LaunchesThatOverlapStayApart) {
  piece(1, 0, 100, 200);
  piece(2, 0, 150, 250);
  piece(1, 1, 100, 900);
  EXPECT_THAT(durations(), UnorderedElementsAre(800, 100));
}

TEST_F(Spans, TheReplaysOfAGraphStayApartEvenWithALoopInEach) {
  for (u64 replay = 0, seen = 0; replay < 3; seen = 1000 * ++replay - 500) {
    for (const u64 turn : {100U, 400U}) {
      for (const u32 block : {1U, 0U}) piece(1, block, 1000 * replay + turn, 1000 * replay + turn + 100, seen);
    }
  }
  EXPECT_THAT(durations(), ElementsAre(400, 400, 400));
}

TEST_F(Spans, ALoopIsOneLaunchEvenIfAnotherProcessEmptiesTheCacheBetweenItsTurns) {
  alive = 90;
  for (const u64 turn : {100U, 300U, 500U}) piece(1, 0, turn, turn + 100, turn - 100);
  EXPECT_THAT(durations(), ElementsAre(500));
}

TEST_F(Spans, ReplaysInDifferentStepsStayApartWhicheverBlocksReachTheSpan) {
  u64 step = 0;
  ring.handle.step = &step;
  for (; step < 3; ++step) piece(1, static_cast<u32>(step), 1000 * step + 10, 1000 * step + 20, 1000 * step);
  EXPECT_THAT(durations(), ElementsAre(10, 10, 10));
}

TEST_F(Spans, OneTickBetweenTheBlocksOfALaunchDoesNotSplitIt) {
  u64 step = 0;
  ring.handle.step = &step;
  piece(1, 0, 100, 200);
  ++step;
  piece(1, 5001, 9000, 9100, 200);
  EXPECT_THAT(durations(), ElementsAre(9000));
}

TEST_F(Spans, LaunchesThatAKilledReaderLeftOpenAreCounted) {
  piece(1, 0, 100, 200);
  piece(1, 32, 300, 400, 200);
  piece(2, 0, 150, 250);
  EXPECT_THAT(durations(0s), IsEmpty());
  ring.attach();
  piece(3, 0, 1000, 1050);
  EXPECT_THAT(durations(), ElementsAre(50));
  EXPECT_THAT(lines, StartsWith("2 durations were not measured"));
}

TEST_F(Spans, NoLaterReaderTakesTheTailOfALaunchForItsDuration) {
  piece(1, 0, 100, 200);
  for (int reader = 0; reader < 2; ++reader) durations(0s), ring.attach();
  alive = 90;
  piece(1, 0, 5000, 5100);
  EXPECT_THAT(durations(), IsEmpty());
}

TEST_F(Spans, APieceWhoseEntryAnotherTookStartsNoReplay) {
  piece(1, 0, 100, 200);
  piece(1, 32, 1100, 1200, 200);
  ring.write_at({kEpoch + 1210}, abi::Syntax::kBraces, "", u64{0}, kEpoch + 1200, 1U);
  piece(1, 0, 1150, 1300, 200);
  EXPECT_THAT(durations(), ElementsAre(100, 200));
}

TEST_F(Spans, AnOlderCacheLaterOnShowsThatAFreshOneWasNoReplay) {
  piece(1, 0, 100, 200);
  piece(1, 64, 7000, 7010, 200);
  piece(1, 0, 7030, 7070, 7010);
  piece(1, 2784, 7120, 7140, 200);
  EXPECT_THAT(durations(), ElementsAre(100, 140));
}

TEST_F(Spans, AMultiprocessorThatComesLateIsNoNewLaunch) {
  piece(1, 0, 100, 200);
  piece(1, 32, 300, 400, 200);
  piece(1, 64, 500, 600, 400);
  EXPECT_THAT(durations(), ElementsAre(500));
}

TEST_F(Spans, ALaunchIsNotOverWhileThreadsAreInside) {
  open_slots() = 1 << 3;
  piece(3, 0, 100, 200);
  EXPECT_THAT(durations(1min), IsEmpty());
  piece(3, 1, 100, 900);
  open_slots() = 0;
  EXPECT_THAT(durations(0s), IsEmpty());
  ++ring.header().status.flush_requested;
  EXPECT_THAT(durations(0s), ElementsAre(800));
}

TEST_F(Spans, ALaunchThatMayHaveLostAPieceIsNotTimed) {
  piece(1, 0, 100, 200);
  ring.at<u64>(ring.layout.totals)[abi::kDropped] = 1;
  piece(2, 0, 250, 300);
  piece(3, 0, 400, 450);
  EXPECT_THAT(durations(), ElementsAre(50));
}

TEST_F(Spans, BlocksThatBeganAfterAGapAreNotTakenForTheirWholeLaunch) {
  piece(1, 0, 100, 200);
  durations(0s), ring.attach();
  piece(1, 700, 5000, 5100);
  piece(2, 0, 6000, 6010);
  piece(3, 700, 2'000'000'000, 2'000'000'020);
  EXPECT_THAT(durations(), ElementsAre(10, 20));
}

TEST_F(Spans, LaunchesThatMetInASlotAreCountedAndNotTimed) {
  piece(1, 0, 100, 200);
  marked(1, 1, abi::entry_mark(kEpoch + 100, 1), 300, 0, 32);
  marked(1 + abi::kSpanSlots, 1, abi::entry_mark(kEpoch + 100, 1), 400);
  EXPECT_THAT(durations(), IsEmpty());
  EXPECT_THAT(lines, HasSubstr("2 durations were not measured"));
}

}  // namespace
}  // namespace gpulog::testing
