// The step ring's two frontiers and its reader, over slots that are written by hand.
#include <gmock/gmock.h>

#include <cmath>

#include "reader/sources/step_frontier.hpp"
#include "reader/sources/step_watch.hpp"
#include "support/hand_made_ring.hpp"

namespace gpulog::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::StartsWith;

/// Eight steps of two records.
class StepRingTest : public ::testing::Test {
 protected:
  void write(u32 step, float value) const {
    ring.at<abi::StepRecord>(ring.layout.slots)[abi::step_slot(step, 2, 0, 16)] = {
        abi::kDefaultStepMagic, step, 0, 0, 1, 0, 0, {value}};
  }
  void write(u32 step) const { write(step, static_cast<float>(step)); }
  void tick(u64 step) const {
    ring.header().head = {step, step};
    ring.header().status.claimed = step;
  }
  void use_own_counter() const { ring.header().status.flags = abi::kOwnCounter; }

  /// All that a few polls deliver.
  std::vector<std::string> read() {
    std::vector<std::string> all;
    for (int poll = 0; poll < 5; ++poll) std::ranges::move(ring.read(2ms), std::back_inserter(all));
    return all;
  }

 public:
  HandMadeRing ring{describe_segment(abi::kStepSource, 16)};
  StepSlots slots{ring.view()};
  Front front{0, 0, 0};
};

TEST_F(StepRingTest, TheTickVouchesForEarlierStepsAndSaysWhenItsOwnIsStillWaiting) {
  TickFrontier frontier{slots};
  EXPECT_FALSE(frontier.follow(front, 0)) << "there has been no tick";
  tick(7);
  ring.header().head.announced = 8;
  EXPECT_TRUE(frontier.follow(front, 0));
  EXPECT_EQ(std::tuple(front.newest, front.complete, front.writing), std::tuple(8U, 8U, 7U));
  EXPECT_FALSE(front.overtook(0, slots));
  tick(8);
  EXPECT_TRUE(frontier.follow(front, 0) && front.overtook(0, slots));
}

TEST_F(StepRingTest, TheTickStepsAsideForACounterThatHasPassedItAndNoticesAStepBack) {
  TickFrontier frontier{slots};
  tick(5);
  frontier.follow(front, 0);
  ring.header().status.claimed = 6;
  EXPECT_FALSE(frontier.follow(front, 5));
  tick(2);
  frontier.follow(front, 5);
  EXPECT_TRUE(front.went_back);
  EXPECT_EQ(frontier.restart_before(5), 2U);
}

TEST_F(StepRingTest, RecordsShowTheNewestStepButCompleteNone) {
  const RecordFrontier frontier{slots};
  for (const u32 step : {1U, 2U, 5U}) write(step);
  frontier.look_ahead(front, 0, 0);
  EXPECT_EQ(std::tuple(front.newest, front.complete, front.writing, front.went_back), std::tuple(5U, 0U, 5U, false));
  frontier.look_ahead(front, 2, 0);
  EXPECT_TRUE(front.went_back) << "step 1 still has its magic, behind the cursor";
}

TEST_F(StepRingTest, ALoneFarStepIsSparseAndAFullLapOfThemAnOverrun) {
  use_own_counter();
  write(1000);
  EXPECT_THAT(read(), ElementsAre("0=1000"));
  for (u32 step = 1001; step <= 1020; ++step) write(step);
  const std::vector<std::string> lines = read();
  EXPECT_THAT(lines, ::testing::UnorderedElementsAre(StartsWith("12 steps were overwritten"), "0=1013", "0=1014",
                                                     "0=1015", "0=1016", "0=1017", "0=1018", "0=1019", "0=1020"));
}

TEST_F(StepRingTest, TheNewestStepIsDeliveredOnceItHoldsStillAndNotAgainByTheNextReader) {
  tick(1), write(1);
  EXPECT_THAT(ring.read(), IsEmpty());
  EXPECT_THAT(ring.read(2ms), ElementsAre("0=1"));
  ring.attach();
  tick(2), write(2), tick(3);
  EXPECT_THAT(read(), ElementsAre("0=2"));
  EXPECT_EQ(ring.header().progress.cursor, 3U);
}

TEST_F(StepRingTest, StepsThatGoBackGetNewSequenceNumbers) {
  for (const u32 step : {1U, 2U, 3U}) tick(step), write(step);
  tick(4);
  ring.read();
  const i64 last_seq = ring.batch.records.back().seq;
  tick(2), write(2), tick(3);
  EXPECT_THAT(ring.read(), IsEmpty()) << "it only moves the cursor";
  EXPECT_THAT(ring.read(), ElementsAre("0=2"));
  EXPECT_GT(ring.batch.records.front().seq, last_seq);
}

TEST_F(StepRingTest, TheNextReaderKnowsTheFirstNaNBeforeAnyRecordAndDoesNotAnnounceAnother) {
  tick(1), write(1), tick(2), write(2, NAN), tick(3);
  EXPECT_THAT(read(), ElementsAre("0=1", "0=NaN", "0 of 0/0 has turned nan"));
  ring.attach();
  ring.read();
  EXPECT_EQ(ring.batch.new_sites.back()->fields.at(0).first_non_finite_step, 2U);
  EXPECT_EQ(ring.batch.new_sites.back()->fields.at(1).first_non_finite_step, std::nullopt);
  write(3, NAN), tick(4);
  EXPECT_THAT(read(), ElementsAre("0=NaN"));
}

class StallTest : public StepRingTest {
 protected:
  /// The events of a time in which the reader polls every second.
  std::vector<std::string> events_in(std::chrono::seconds time) {
    std::vector<std::string> names;
    for (; time > 0s; --time) {
      ring.read(1s);
      for (const Record& record : ring.batch.records) {
        if (record.site->kind == Kind::kEvent) names.push_back(record.site->name + ' ' + name_of(record.site->level));
      }
    }
    return names;
  }
};

TEST_F(StallTest, AStepThatStopsIsNewsAfterTenSecondsAndAStallAfterFiveMinutes) {
  tick(4);
  EXPECT_THAT(events_in(10s), IsEmpty());
  EXPECT_THAT(events_in(1s), ElementsAre("step_stopped info"));
  tick(5);
  EXPECT_THAT(events_in(300s), ElementsAre("step_resumed info", "step_stopped info"));
  EXPECT_THAT(events_in(1s), ElementsAre("stalled warn"));
  tick(6);
  EXPECT_THAT(events_in(1s), ElementsAre("recovered warn"));
}

TEST_F(StallTest, TheFirstStepsGetAnHour) {
  tick(3);
  EXPECT_THAT(events_in(3600s), ElementsAre("step_stopped info"));
  EXPECT_THAT(events_in(1s), ElementsAre("stalled warn"));
}

TEST(StepWatch, OneLongStepDoesNotChangeWhatIsUsual) {
  UsualDuration usual;
  EXPECT_EQ(usual.seconds(), 0);
  for (const double seconds : {1200.0, 1.0, 1.0, 3600.0}) usual.note(seconds);
  EXPECT_EQ(usual.seconds(), 1);
  for (int i = 0; i < 5; ++i) usual.note(60);
  EXPECT_EQ(usual.seconds(), 60);
}

TEST_F(StallTest, APauseIsNoStallAndTheTimeStartsAgainAfterIt) {
  tick(4);
  ring.header().status.flags = abi::kPaused;
  EXPECT_THAT(events_in(1000s), ElementsAre("step_stopped info"));
  ring.header().status.flags = 0;
  EXPECT_THAT(events_in(299s), IsEmpty());
  EXPECT_THAT(events_in(1s), ElementsAre("stalled warn"));
}

}  // namespace
}  // namespace gpulog::testing
