// The drain with no threads: a clock that is set by hand, and destinations that answer when they are told to.
#include "reader/drain/drain.hpp"

#include <gmock/gmock.h>

#include <list>

#include "sinks/lines/line_sink.hpp"
#include "support/hand_made_ring.hpp"

namespace gpulog::testing {
namespace {

/// What each record of these tests adds to the cursor.
constexpr u64 kRecordQuarters = abi::kHeadQuarters + 1;

using namespace std::chrono_literals;
using ::testing::HasSubstr;

class FakeDestination final : public Destination {
 public:
  void submit(const void* /*sender*/, std::shared_ptr<const Chunk> chunk, Done done) override {
    if (has_no_memory) throw std::bad_alloc{};
    chunks.push_back(std::move(chunk));
    answers_.push_back(std::move(done));
  }
  [[nodiscard]] bool is_congested() const override { return congested; }

  void answer(std::size_t chunk, u64 lost = 0) { std::exchange(answers_.at(chunk), {})(lost); }
  [[nodiscard]] std::string text(std::size_t chunk) const { return std::string{chunks.at(chunk)->text.view()}; }

  std::vector<std::shared_ptr<const Chunk>> chunks;
  bool congested = false;
  bool has_no_memory = false;

 private:
  std::vector<Done> answers_;
};

class DrainTest : public ::testing::Test {
 protected:
  struct Job {
    HandMadeRing ring;
    std::shared_ptr<FakeDestination> log = std::make_shared<FakeDestination>();
    std::shared_ptr<Feed> feed;
    std::optional<Stop> stop;

    void write(int count = 1) {
      for (int i = 0; i < count; ++i) ring.write(abi::Syntax::kBraces, "{}", i);
    }
    [[nodiscard]] const abi::Progress& progress() const { return ring.header().progress; }
  };

  Job& add_job(const ReadOptions& options = {}) {
    Job& job = jobs_.emplace_back();
    std::vector<std::unique_ptr<Sink>> sinks;
    sinks.push_back(
        std::make_unique<LineSink>(std::make_unique<TextFormat>(job.ring.ring(), false), job.log, LineSink::Options{}));
    job.feed = drain.add(
        Source::open(job.ring.view(), job.ring.ring(), options), std::move(sinks),
        drain.heartbeat().take_on(job.ring.view()), [&job](const Stop& stop) { job.stop = stop; },
        [] { return LastState{7, "", "a < b"}; });
    return job;
  }

  /// Returns how many of them reached the ring.
  u64 beats(const HandMadeRing& ring, u32 count, const std::function<void()>& before_each = [] {}) const {
    const u64 before = ring.header().progress.heartbeat;
    for (u32 i = 0; i < count; ++i) before_each(), drain.heartbeat().beat();
    return ring.header().progress.heartbeat - before;
  }

  /// Returns how long the drain would then sleep.
  Clock::duration round(Clock::duration later = 1ms) {
    now += later;
    return drain.make_round(batch_) - now;
  }

 private:
  std::list<Job> jobs_;
  Batch batch_;

 public:
  Clock::time_point now{1200s};
  Drain drain{0, [this] { return now; }};
};

TEST_F(DrainTest, BatchesCompleteInAnyOrderAndOnlyTheCompletedPrefixIsCommitted) {
  Job& job = add_job();
  for (const int count : {1, 2, 4}) job.write(count), round();
  job.log->answer(1);
  EXPECT_EQ(job.progress().cursor, 0U);
  job.log->answer(0);
  EXPECT_EQ(job.progress().cursor, 3 * kRecordQuarters);
  job.log->answer(2);
  EXPECT_EQ(job.progress().cursor, 7 * kRecordQuarters);
}

TEST_F(DrainTest, AFeedWithAFullWindowIsNotDueAndHoldsUpNoOther) {
  Job& blocked = add_job();
  Job& other = add_job();
  for (std::size_t i = 0; i < 20; ++i) {
    blocked.write(), other.write(), round();
    other.log->answer(i);
  }
  EXPECT_EQ(other.progress().cursor, 20 * kRecordQuarters);
  EXPECT_EQ(blocked.log->chunks.size(), Feed::kWindow);
  EXPECT_EQ(blocked.feed->due(), Clock::time_point::max());

  blocked.log->answer(0);
  round(0s);
  EXPECT_EQ(blocked.log->chunks.back()->records, 20 - Feed::kWindow);
}

TEST_F(DrainTest, TheHeartbeatGoesOnWhileLinesAreOnTheirWayAndStopsOnceTheReaderHasCaughtUp) {
  Job& job = add_job();
  job.write(), round();
  EXPECT_EQ(beats(job.ring, 1000, [this] { round(Heartbeat::kEvery); }), 1000U);
  job.log->answer(0);
  EXPECT_EQ(beats(job.ring, 1000, [this] { round(Heartbeat::kEvery); }), 0U)
      << "writers behind a hole must be able to give up";
}

TEST_F(DrainTest, TheHeartbeatGoesOnForAWhileWhenNoWorkerGetsAnyCpuTime) {
  Job& job = add_job();
  round(), round();
  EXPECT_EQ(beats(job.ring, 1000), Heartbeat::kMostUnattendedBeats);
  job.write(), round(1s);
  EXPECT_EQ(beats(job.ring, 1000), Heartbeat::kMostUnattendedBeats);
}

TEST_F(DrainTest, ARingHasAHeartbeatBeforeItHasAFeed) {
  const HandMadeRing ring;
  auto duty = drain.heartbeat().take_on(ring.view());
  EXPECT_EQ(beats(ring, 20), 20U);
  duty.reset();
  EXPECT_EQ(beats(ring, 20), 0U);
}

TEST_F(DrainTest, AFeedThatRunsOutOfMemoryEndsAndLeavesAllThatWasOpenToTheNextReader) {
  Job& job = add_job();
  job.write(), round();
  job.log->answer(0);
  job.write(), round();
  job.log->has_no_memory = true;
  job.write(), round(), round();
  EXPECT_FALSE(job.stop);
  job.log->answer(1);
  round();
  ASSERT_TRUE(job.stop);
  EXPECT_EQ(job.stop.value_or(Stop{}).problem, "out of memory");
  EXPECT_EQ(job.progress().cursor, kRecordQuarters);
}

TEST_F(DrainTest, BehindACongestedDestinationARingHasOneSmallBatchAtATime) {
  Job& job = add_job();
  job.log->congested = true;
  job.write(), round();
  job.write(2000), round();
  ASSERT_EQ(job.log->chunks.size(), 1U);
  job.log->answer(0);
  round(), round();
  ASSERT_EQ(job.log->chunks.size(), 2U);
  EXPECT_EQ(job.log->chunks[1]->records, Feed::kCongestedRecords);
}

TEST_F(DrainTest, AMutedRingIgnoresItsDestination) {
  Job& job = add_job({.policy = [](const Ring&, Site& site) { site.line_every = 0; }});
  job.log->congested = true;
  for (int i = 0; i < 20; ++i) job.write(100), round();
  EXPECT_EQ(job.progress().cursor, 2000 * kRecordQuarters);
  EXPECT_TRUE(job.log->chunks.empty());
}

TEST_F(DrainTest, WhatTheLastBatchLosesAndThenTheDeathAreWrittenBeforeTheFeedEnds) {
  Job& job = add_job();
  job.write(5);
  job.feed->end(Ending::kProducerGone);
  round(), round();
  job.log->answer(0, 3);
  round(), round();
  EXPECT_THAT(job.log->text(1),
              ::testing::ContainsRegex("\\[lost\\] 3 lines .*\n.* step 7 \\[producer_died\\].*a < b\n$"));
  EXPECT_EQ(job.log->chunks[1]->events.size(), 2U);
  EXPECT_FALSE(job.stop);
  job.log->answer(1);
  round();
  EXPECT_EQ(job.stop.value().reason, Stop::Reason::kFinished);
}

TEST_F(DrainTest, ALimitAndAnInvalidRingStopAFeedForDifferentReasons) {
  Job& limited = add_job({.policy = [](const Ring&, Site&) { throw OverLimit{"too many"}; }});
  Job& invalid = add_job({.policy = [](const Ring&, Site&) { throw BadSegment{"(limits. in name only)"}; }});
  limited.write(), invalid.write(), round();
  EXPECT_THAT(limited.log->text(0), HasSubstr("stopped reading this ring: too many"));
  limited.log->answer(0), invalid.log->answer(0);
  round(), round();
  EXPECT_EQ(limited.stop.value().reason, Stop::Reason::kOverLimit);
  EXPECT_EQ(invalid.stop.value().reason, Stop::Reason::kInvalid);
  EXPECT_EQ(limited.progress().cursor, 0U) << "the record is left for the library";
}

TEST_F(DrainTest, AStoppedDrainCommitsNothingThatWasStillOnItsWay) {
  Job& job = add_job();
  job.write(), round();
  drain.stop();
  job.log->answer(0);
  EXPECT_EQ(job.progress().cursor, 0U);
}

TEST_F(DrainTest, AnIdleRingIsLookedAtRarelyAndStillFoundAtTheNextLook) {
  Job& job = add_job();
  EXPECT_EQ(round(0s), 500us);
  const Clock::duration sleep = round(3s);
  EXPECT_EQ(sleep, 12ms);
  job.write(), round(sleep);
  EXPECT_EQ(job.log->chunks.size(), 1U);
}

TEST(LineSink, ChunksThatAreFormattedOutOfOrderAreSubmittedInOrder) {
  HandMadeRing ring;
  const auto log = std::make_shared<FakeDestination>();
  LineSink sink{std::make_unique<TextFormat>(ring.ring(), false), log, {}};
  const auto source = Source::open(ring.view(), ring.ring());
  Annotator annotator{source->sites()};
  const auto window = std::make_shared<CommitWindow>(ring.view(), [] {});
  std::array<Batch, 2> batches;
  std::vector<Sink::Work> work;
  for (Batch& batch : batches) {
    ring.write(abi::Syntax::kBraces, "batch {}", work.size());
    source->poll(batch, {Clock::now()});
    annotator.annotate(batch);
    for (const Site* site : batch.new_sites) sink.prepare(*site);
    work.push_back(sink.accept(batch, window->open(batch)));
  }
  work[1]();
  EXPECT_TRUE(log->chunks.empty());
  work[0]();
  EXPECT_THAT(log->text(0), HasSubstr("batch 0"));
  EXPECT_THAT(log->text(1), HasSubstr("batch 1"));
}

}  // namespace
}  // namespace gpulog::testing
