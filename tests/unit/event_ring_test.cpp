// The event ring in the awkward states: full, wrapped, torn, and with holes.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "producer/rings/patience.hpp"
#include "support/hand_made_ring.hpp"

namespace gpulog::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;
constexpr auto kBraces = abi::Syntax::kBraces;

constexpr u64 kCapacity = u64{abi::kMinEventSlots} * abi::kQuartersPerSlot;
constexpr u64 kUrgentRoom = kCapacity / 16;
constexpr u64 kSmallGroup = abi::kHeadQuarters + 1;  ///< One lane, with up to 8 bytes of values.

u64* quarter(const HandMadeRing& ring, u64 index) { return ring.at<u64>(ring.layout.slots + index * 16); }

/// As if so much had been written and read already.
void start_at(HandMadeRing& ring, u64 position) {
  ring.header().progress.cursor = position;
  ring.control().counters.next_tag = abi::tag_of(position);
  ring.control().counters.claims[abi::kCommonShare].claimed = position * abi::kTagUnit;
  ring.view().grant_room();
}

TEST(EventRing, ARecordCountsOnlyOnceEveryQuarterHasArrived) {
  for (u64 late = 0; late < abi::kHeadQuarters + 6; ++late) {
    HandMadeRing ring;
    ring.write(kBraces, "{}", std::string(60, 'x'));
    const u64 word = std::exchange(*quarter(ring, late), 0);
    EXPECT_THAT(ring.read(), IsEmpty()) << "quarter " << late;
    *quarter(ring, late) = word;
    EXPECT_THAT(ring.read(), ElementsAre(std::string(60, 'x')));
  }
}

TEST(EventRing, ARecordWaitsForItsSitesEntry) {
  HandMadeRing ring;
  ring.write(kBraces, "{}", 7);
  const u64 word = std::exchange(*ring.at<u64>(ring.layout.catalog + 16), 0);
  EXPECT_THAT(ring.read(), IsEmpty());
  *ring.at<u64>(ring.layout.catalog + 16) = word;
  EXPECT_THAT(ring.read(), ElementsAre("7"));
}

/// Turns the ring's one record, of an int, into a warp's group in which lane `i` has the value `10 * i`.
void widen_to(const HandMadeRing& ring, u32 lanes) {
  auto& head = *ring.at<abi::GroupHead>(ring.layout.slots);
  head.shape = abi::GroupShape{0, lanes, 1}.word();
  head.block_x = 7;
  head.extent = 1 << 16 | 1;
  for (u32 lane = 0; lane < lanes; ++lane)
    detail::store_quarter(quarter(ring, abi::kHeadQuarters + lane), join(head.tag0, 64 + lane), 10 * lane);
}

TEST(EventRing, EachLaneOfAGroupIsARecordWithItsOwnThreadAndNumber) {
  HandMadeRing ring;
  ring.write(kBraces, "{}", 0);
  widen_to(ring, 3);
  EXPECT_THAT(ring.read(), ElementsAre("0", "10", "20"));
  EXPECT_THAT(std::string{ring.json.view()},
              HasSubstr(R"("seq":2,"at":"test.cu:1","function":"kernel","block":[7],"thread":[66])"));
}

TEST(EventRing, AnUnfinishedGroupCountsAllItsLanesAsLost) {
  HandMadeRing ring;
  ring.write(kBraces, "{}", 0);
  widen_to(ring, 32);
  *quarter(ring, 20) = 0;
  EXPECT_THAT(ring.read({}, Ending::kProducerGone), ElementsAre(StartsWith("32 records were never finished")));
}

TEST(EventRing, RecordsBehindAHoleArriveAfterAWhileAndOnlyOnceEvenAcrossARestart) {
  HandMadeRing ring;
  for (const int i : {0, 1, 2, 3}) ring.write(kBraces, "{}", i);
  const u64 word = std::exchange(*quarter(ring, kSmallGroup), 0);
  EXPECT_THAT(ring.read(), ElementsAre("0"));
  EXPECT_THAT(ring.read(50ms), IsEmpty());
  EXPECT_THAT(ring.read(60ms), ElementsAre("2", "3"));
  EXPECT_EQ(ring.header().progress.cursor, kSmallGroup);

  ring.attach();
  EXPECT_THAT(ring.read(1s), IsEmpty());
  *quarter(ring, kSmallGroup) = word;
  EXPECT_THAT(ring.read(), ElementsAre("1"));
  EXPECT_EQ(ring.header().progress.cursor, 4 * kSmallGroup);
}

TEST(EventRing, AHoleIsLostOnlyWhenTheProducerHasGone) {
  for (u64 missing = 0; missing < kSmallGroup; ++missing) {
    HandMadeRing ring;
    for (const int i : {0, 1, 2}) ring.write(kBraces, "{}", i);
    *quarter(ring, kSmallGroup + missing) = 0;
    EXPECT_THAT(ring.read({}, Ending::kProducerGone),
                ElementsAre("0", "2", StartsWith("1 records were never finished")));
    EXPECT_TRUE(ring.batch.last);
  }
}

TEST(EventRing, AnOverflowIsMarkedInPlaceWithItsCount) {
  HandMadeRing ring;
  constexpr int kRoom = (kCapacity - kUrgentRoom) / kSmallGroup;
  for (int i = 0; i < kRoom + 25; ++i) ring.write(kBraces, "{}", i);
  ring.header().progress.cursor = (kRoom - 1) * kSmallGroup;  // As if a reader had come this far.
  ring.view().grant_room();
  ring.write(kBraces, "after");
  EXPECT_THAT(ring.read(), ElementsAre(std::to_string(kRoom - 1), StartsWith("25 records were dropped"), "after"));
}

TEST(EventRing, TheReserveOfAFullRingIsForChecksAloneAndEndsBeforeTheUnreadRecords) {
  HandMadeRing ring;
  while (ring.write(kBraces, "filler")) {
  }
  ring.kind = abi::SiteKind::kCheck;
  u64 checks = 0;
  while (ring.write(kBraces, "late")) ++checks;
  EXPECT_EQ(checks, kUrgentRoom / kSmallGroup);
  EXPECT_EQ(ring.read().front(), "filler");
}

TEST(EventRing, NoTagOutlivesALapThatLeavesItsQuarterUnused) {
  HandMadeRing ring;
  start_at(ring, kCapacity - 1);
  for (const u64 stale : {u64{2}, kCapacity + 3, kCapacity + abi::kMaxGroupQuarters - 1}) *quarter(ring, stale) = 1;
  ring.write(kBraces, "over the end");
  ring.write(kBraces, "next");
  EXPECT_THAT(ring.read(), ElementsAre("over the end", "next"));
  EXPECT_EQ(*quarter(ring, 2) | *quarter(ring, kCapacity + 3) | *quarter(ring, kCapacity + abi::kMaxGroupQuarters - 1),
            0U);
}

RC_GTEST_PROP(EventRing, DeliveredPlusDroppedEqualsWrittenAndOrderHolds, ()) {
  HandMadeRing ring;
  // Just short of where the tags, and the low half of a position, wrap.
  start_at(ring, *rc::gen::element<u64>(0, (1ULL << 31) - 9, (1ULL << 32) - 9));
  std::vector<std::string> accepted;
  std::vector<std::string> delivered;
  u64 dropped = 0;
  u64 reported = 0;
  const auto read = [&] {
    for (std::string& message : ring.read())
      message.find("dropped") != std::string::npos ? void(reported += std::stoull(message))
                                                   : delivered.push_back(std::move(message));
  };
  for (int burst = *rc::gen::inRange(1, 8); burst != 0; --burst) {
    const auto length = *rc::gen::inRange<std::size_t>(0, 1000);
    for (int i = *rc::gen::resize(100, rc::gen::inRange(0, 600)); i != 0; --i) {
      const std::string number = std::to_string(accepted.size());
      const std::string text(length, 'x');
      ring.write(kBraces, "{}{}", number, text) ? accepted.push_back(number + text) : void(++dropped);
    }
    if (*rc::gen::arbitrary<bool>()) read();
    if (*rc::gen::arbitrary<bool>()) ring.attach();
  }
  do read();
  while (!ring.batch.empty());
  RC_ASSERT(delivered == accepted);
  RC_ASSERT(reported == dropped);
}

class PatienceTest : public ::testing::Test {
 protected:
  /// Whether writers have been told to give up, after so many rounds.
  bool after(u32 rounds, bool waiting) {
    for (; rounds != 0; --rounds) {
      if (waiting) *ring.at<u64>(abi::kPageBytes) = 1;
      patience.judge();
    }
    return ring.view().mailbox().grants[7].shares[abi::kCommonShare].patience != abi::kPatient;
  }

  HandMadeRing ring;
  Patience patience{ring.view(), OnFullRing::kPatient};
};

TEST_F(PatienceTest, EndsAfterThreeSecondsOfWaitingAndIsBackWithTheReadersFirstMove) {
  EXPECT_FALSE(after(100, false));
  EXPECT_FALSE(after(Patience::kRoundsToGiveUp, true));
  EXPECT_TRUE(after(1, true));
  EXPECT_TRUE(after(100, false));
  ring.write(kBraces, "to be read");
  ring.read();
  EXPECT_FALSE(after(0, false));
  EXPECT_FALSE(after(Patience::kRoundsToGiveUp, true));
}

TEST_F(PatienceTest, IsRenewedByAHeartbeatAndByAPauseInTheWaiting) {
  for (int i = 0; i < 3; ++i) {
    EXPECT_FALSE(after(Patience::kRoundsToGiveUp, true));
    ++ring.header().progress.heartbeat;
  }
  for (int i = 0; i < 3; ++i) EXPECT_FALSE(after(Patience::kRoundsToGiveUp, true) || after(8, false));
  patience.end();
  EXPECT_TRUE(after(1, false));
}

TEST(EventRing, AWriterThatIsInterruptedBetweenItsClaimAndItsPositionHoldsUpNobody) {
  HandMadeRing ring;
  const detail::Claim interrupted{&ring.control(), abi::kCommonShare, kSmallGroup * abi::kTagUnit};
  for (u64 i = 0; i < kCapacity; ++i) {
    ASSERT_TRUE(ring.write(kBraces, "from a signal handler"));
    if (i % 1000 == 0) ring.read();
  }
}

TEST(EventRing, ChecksGetTheirShareBackAsTheyAreReadAndLeaveTheRestWhole) {
  HandMadeRing ring;
  const auto fill = [&](abi::SiteKind kind) {
    ring.kind = kind;
    u64 written = 0;
    while (ring.write(kBraces, "{}", written)) ++written;
    do ring.read();
    while (!ring.batch.empty());
    ring.attach();
    return written * kSmallGroup;
  };
  for (int lap = 0; lap < 20; ++lap) EXPECT_EQ(fill(abi::SiteKind::kCheck), kUrgentRoom);
  EXPECT_EQ(fill(abi::SiteKind::kMessage), kCapacity - kUrgentRoom);
}

TEST(EventRing, AnEntryCountsOnlyOnceEveryQuarterHasArrived) {
  HandMadeRing ring;
  ring.write(kBraces, "");
  const std::string whole = ring.view().catalog_entry(0);
  ASSERT_EQ(whole.size(), 64U);
  for (u64 late = 0; late < whole.size(); late += 16) {
    const u64 word = std::exchange(*ring.at<u64>(ring.layout.catalog + late), 0);
    EXPECT_EQ(ring.view().catalog_entry(0), "");
    *ring.at<u64>(ring.layout.catalog + late) = word;
  }
}

TEST(EventRing, AFullCatalogCountsTheRecordsThatItCannotDescribe) {
  HandMadeRing ring;
  ring.write(kBraces, "early");
  ring.control().counters.used[abi::kCatalogPool] = abi::kSiteWithoutRoom - 1;
  ring.write(kBraces, "late");
  ring.write(kBraces, "early");
  EXPECT_THAT(ring.read(), ElementsAre("early", "early", HasSubstr("1 records came from sites that found no room")));
}

TEST(EventRing, ARunOfMoreThanARecordHoldsStopsTheRing) {
  HandMadeRing ring;
  ring.write(abi::Syntax::kPrintf, "%s", std::string{"x"});
  ring.at<abi::GroupHead>(ring.layout.slots)->shape = abi::GroupShape{0, 1, 500}.word();
  for (u64 i = 0; i < 500; ++i) detail::store_quarter(quarter(ring, abi::kHeadQuarters + i), abi::tag_of(0), 4000);
  EXPECT_THAT(ring.read(), ElementsAre(HasSubstr("more than 1 KiB")));
}

TEST(EventRing, AFormatWithAHugeWidthStopsTheRingWithTheReason) {
  HandMadeRing ring;
  ring.write(kBraces, "fine");
  ring.write(kBraces, "{:99999999999}", 1);
  EXPECT_THAT(ring.read(), ElementsAre("fine", HasSubstr("does not suit its arguments")));
  EXPECT_TRUE(ring.batch.last);
}

TEST(WriterClock, ACorrectionNeverMakesTimeRunBackwards) {
  WriterClock clock;
  constexpr i64 kNow = 1'800'000'000'000'000'000;
  clock.update(kNow);
  i64 last = clock.to_unix(1000);
  clock.update(kNow - 25'000);
  for (u64 time = 1000; time < 50'000'000; time += 1000)
    ASSERT_LE(std::exchange(last, clock.to_unix(time)), clock.to_unix(time));
  EXPECT_EQ(clock.to_unix(50'000'000), kNow - 25'000 + 50'000'000);
}

}  // namespace
}  // namespace gpulog::testing
