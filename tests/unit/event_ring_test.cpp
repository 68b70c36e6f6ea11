// The event ring in the awkward states: full, wrapped, torn, and with holes.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <thread>

#include "support/hand_made_ring.hpp"

namespace gpulog::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;
constexpr auto kBraces = abi::Syntax::kBraces;

u64* quarter(const HandMadeRing& ring, u64 ticket, u64 which) {
  return ring.at<u64>(ring.layout.slots + ticket * abi::kSlotBytes + which * 16);
}

TEST(EventRing, ARecordCountsOnlyOnceEveryQuarterOfEverySlotHasArrived) {
  for (u64 late = 0; late < 8; ++late) {
    HandMadeRing ring;
    ring.write(kBraces, "{}", std::string(60, 'x'));
    const u64 word = std::exchange(*quarter(ring, 0, late), 0);
    EXPECT_THAT(ring.read(), IsEmpty()) << "quarter " << late;
    *quarter(ring, 0, late) = word;
    EXPECT_THAT(ring.read(), ElementsAre(std::string(60, 'x')));
  }
}

TEST(EventRing, RecordsBehindAHoleArriveAfterAWhileAndOnlyOnceEvenAcrossARestart) {
  HandMadeRing ring;
  for (const int i : {0, 1, 2, 3}) ring.write(kBraces, "{}", i);
  const u64 word = std::exchange(*quarter(ring, 1, 0), 0);
  EXPECT_THAT(ring.read(), ElementsAre("0"));
  EXPECT_THAT(ring.read(50ms), IsEmpty());
  EXPECT_THAT(ring.read(60ms), ElementsAre("2", "3"));
  EXPECT_EQ(ring.header().progress.cursor, 1U);

  ring.attach();
  EXPECT_THAT(ring.read(1s), IsEmpty());
  *quarter(ring, 1, 0) = word;
  EXPECT_THAT(ring.read(), ElementsAre("1"));
  EXPECT_EQ(ring.header().progress.cursor, 4U);
}

TEST(EventRing, AHoleIsLostOnlyWhenTheProducerHasGone) {
  HandMadeRing ring;
  for (const int i : {0, 1, 2}) ring.write(kBraces, "{} {}", i, std::string(100, 'x'));
  *quarter(ring, 3, 2) = 0;
  EXPECT_THAT(ring.read({}, Ending::kProducerGone),
              ElementsAre(StartsWith("0 "), StartsWith("2 "), StartsWith("1 records were never finished")));
  EXPECT_TRUE(ring.batch.last);
}

TEST(EventRing, AnOverflowIsMarkedInPlaceWithItsCount) {
  HandMadeRing ring;
  constexpr int kRoom = abi::kMinEventSlots - detail::kReservedSlots;
  for (int i = 0; i < kRoom + 25; ++i) ring.write(kBraces, "{}", i);
  ring.attach();
  ring.header().progress.cursor = kRoom - 1;  // As if a reader had come this far.
  std::this_thread::sleep_for(1ms);           // Writers trust a refusal for a few microseconds.
  ring.write(kBraces, "after");
  ring.attach();
  EXPECT_THAT(ring.read(), ElementsAre(std::to_string(kRoom - 1), StartsWith("25 records were dropped"), "after"));
}

TEST(EventRing, TheReserveOfAFullRingIsForChecksAndAssertsAlone) {
  HandMadeRing ring;
  while (ring.write(kBraces, "filler") != detail::kNoTicket) {
  }
  for (const auto kind : {abi::SiteKind::kMeasurement, abi::SiteKind::kCheck, abi::SiteKind::kAssert}) {
    ring.kind = kind;
    EXPECT_EQ(ring.write(kBraces, "late") == detail::kNoTicket, kind == abi::SiteKind::kMeasurement);
  }
}

RC_GTEST_PROP(EventRing, DeliveredPlusDroppedEqualsWrittenAndOrderHolds, ()) {
  HandMadeRing ring;
  // Just short of where the lap's tag, and the ticket's low half, wrap.
  const u64 start = *rc::gen::element<u64>(0, 127 * abi::kMinEventSlots - 9, (1ULL << 32) - 9);
  ring.header().progress.cursor = ring.control().ticket = start;
  ring.control().limit += start;
  for (u64 ticket = start - abi::kMinEventSlots; start != 0 && ticket != start; ++ticket) {
    for (u64 i = 0; i < 4; ++i) *quarter(ring, ticket % abi::kMinEventSlots, i) = abi::tag_of(ticket, 12);
  }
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
      const std::string text = std::to_string(accepted.size()) + std::string(length, 'x');
      ring.write(kBraces, "{}", text) == detail::kNoTicket ? void(++dropped) : accepted.push_back(text);
    }
    if (*rc::gen::arbitrary<bool>()) read();
    if (*rc::gen::arbitrary<bool>()) ring.attach();
  }
  do read();
  while (!ring.batch.empty());
  RC_ASSERT(delivered == accepted);
  RC_ASSERT(reported == dropped);
}

TEST(EventRing, AFullCatalogCountsTheRecordsThatItCannotDescribe) {
  HandMadeRing ring;
  ring.write(kBraces, "early");
  ring.control().catalog_used = abi::kMaxCatalogBytes;
  ring.write(kBraces, "late");
  ring.write(kBraces, "early");
  EXPECT_THAT(ring.read(), ElementsAre("early", "early", HasSubstr("1 records came from sites that found no room")));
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
  clock.update(kNow, kNow);
  i64 last = clock.to_unix(1000);
  clock.update(kNow - 25'000, kNow);
  for (u64 time = 1000; time < 50'000'000; time += 1000)
    ASSERT_LE(std::exchange(last, clock.to_unix(time)), clock.to_unix(time));
  EXPECT_EQ(clock.to_unix(50'000'000), kNow - 25'000 + 50'000'000);
}

}  // namespace
}  // namespace gpulog::testing
