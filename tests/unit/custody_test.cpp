// Who reads a segment: the library's moves, and the daemon's.
#include "producer/link/custody.hpp"

#include <gtest/gtest.h>

#include <set>

#include "attach/attachment.hpp"

namespace gpulog {
namespace {

std::vector<CustodyAction> actions_for(Custody& custody, std::initializer_list<CustodyEvent> events) {
  std::vector<CustodyAction> actions;
  for (const CustodyEvent event : events) {
    const CustodyMove move = next_custody(custody, event);
    custody = move.next;
    if (move.action != CustodyAction::kNone) actions.push_back(move.action);
  }
  return actions;
}

TEST(Custody, TheLibraryStepsInForADaemonThatStaysAwayAndHandsBackAtACommit) {
  using enum CustodyEvent;
  using enum CustodyAction;
  Custody custody = Custody::kWaiting;
  EXPECT_EQ(actions_for(custody, {kMapped, kDaemonGone, kMapped}), (std::vector{kGrant, kGrant}));
  EXPECT_EQ(actions_for(custody, {kDaemonGone, kOverdue, kMapped}), (std::vector{kRead, kStopFeed}));
  EXPECT_EQ(actions_for(custody, {kDaemonGone, kFeedStopped}), std::vector{kRead});
  EXPECT_EQ(actions_for(custody, {kMapped, kFeedStopped}), (std::vector{kStopFeed, kGrant}));
  EXPECT_EQ(custody, Custody::kDaemon);
}

TEST(Custody, ASegmentThatOnlyADaemonMayReadIsWithdrawnAndNeverReadHere) {
  for (const CustodyEvent event : {CustodyEvent::kRefused, CustodyEvent::kDaemonGone, CustodyEvent::kOverdue})
    EXPECT_EQ(next_custody(Custody::kTrying, event), (CustodyMove{Custody::kDone, CustodyAction::kWithdraw}));
}

/// The truth beside the link's idea of it.
struct World {
  Custody custody = Custody::kWaiting;
  bool daemon_has_mapped = false;
  bool daemon_reads = false;
  bool library_reads = false;
  bool feed_is_stopping = false;
  auto operator<=>(const World&) const = default;

  [[nodiscard]] bool allows(CustodyEvent event) const {
    if (event == CustodyEvent::kFeedStopped) return feed_is_stopping;
    return event != CustodyEvent::kFeedFinished || library_reads;
  }

  void apply(CustodyEvent event) {
    if (event == CustodyEvent::kMapped) daemon_has_mapped = true;
    if (event == CustodyEvent::kRefused || event == CustodyEvent::kDaemonGone) daemon_has_mapped = daemon_reads = false;
    if (event == CustodyEvent::kFeedStopped || event == CustodyEvent::kFeedFinished)
      library_reads = feed_is_stopping = false;
    const auto [next, action] = next_custody(custody, event);
    custody = next;
    EXPECT_FALSE(action == CustodyAction::kRead && library_reads);
    EXPECT_FALSE(action == CustodyAction::kGrant && !daemon_has_mapped);
    EXPECT_FALSE(action == CustodyAction::kStopFeed && !library_reads);
    daemon_reads = daemon_reads || action == CustodyAction::kGrant;
    library_reads = library_reads || action == CustodyAction::kRead;
    feed_is_stopping = feed_is_stopping || action == CustodyAction::kStopFeed;
  }
};

TEST(Custody, NoOrderOfEventsGivesASegmentTwoReadersOrLeavesItWithNone) {
  std::set<World> seen{{}};
  for (std::vector<World> next{{}}; !next.empty();) {
    const World before = next.back();
    next.pop_back();
    for (u8 number = 0; number <= static_cast<u8>(CustodyEvent::kFeedFinished); ++number) {
      World world = before;
      if (!world.allows(CustodyEvent{number})) continue;
      world.apply(CustodyEvent{number});
      EXPECT_FALSE(world.daemon_reads && world.library_reads);
      EXPECT_TRUE(world.daemon_reads || world.library_reads || world.custody == Custody::kWaiting ||
                  world.custody == Custody::kDone);
      if (seen.insert(world).second) next.push_back(world);
    }
  }
  std::set<Custody> reached;
  for (const World& world : seen) reached.insert(world.custody);
  EXPECT_EQ(reached.size(), 6U) << "all but kTrying";
}

}  // namespace

namespace attachment {
namespace {

TEST(Attachment, IsReadOnlyOnceItIsGrantedOrItsProducerHasGone) {
  constexpr Move kStart{Stage::kReading, Action::kStartFeed};
  EXPECT_EQ(next_move(Stage::kMapping, Event::kMapped, {}), (Move{Stage::kMapped, Action::kConfirm}));
  EXPECT_EQ(review(Stage::kMapping, {.granted = true}), Move{Stage::kMapping});
  EXPECT_EQ(review(Stage::kMapped, {}), Move{Stage::kMapped});
  EXPECT_EQ(review(Stage::kMapped, {.granted = true}), kStart);
  EXPECT_EQ(review(Stage::kMapped, {.producer = Presence::kGone}), kStart);
  EXPECT_EQ(review(Stage::kMapped, {.daemon_leaving = true, .granted = true}), Move{Stage::kMapped});
}

TEST(Attachment, ARestartGoesThroughACommitAndAWithdrawalCannotInterruptReading) {
  EXPECT_EQ(next_move(Stage::kReading, Event::kRestart, {}), (Move{Stage::kRestarting, Action::kHandOver}));
  EXPECT_EQ(review(Stage::kRestarting, {.producer = Presence::kGone}), Move{Stage::kRestarting});
  EXPECT_EQ(next_move(Stage::kRestarting, Event::kHandedOver, {}), Move{Stage::kMapped});
  EXPECT_EQ(next_move(Stage::kRestarting, Event::kFeedEnded, {}).action, Action::kDetach);
  EXPECT_EQ(next_move(Stage::kReading, Event::kWithdrawn, {}), Move{Stage::kReading});
  EXPECT_EQ(next_move(Stage::kMapped, Event::kWithdrawn, {}).action, Action::kDetach);
}

TEST(Attachment, ADeadProducersOwnRingEndsLastAndAnExpelledOneGetsItsRingsBack) {
  EXPECT_EQ(review(Stage::kReading, {.producer = Presence::kGone, .may_finish = false}), Move{Stage::kReading});
  EXPECT_EQ(review(Stage::kReading, {.producer = Presence::kGone}), (Move{Stage::kEnding, Action::kFinishFeed}));
  EXPECT_EQ(review(Stage::kReading, {.producer = Presence::kExpelled}), (Move{Stage::kEnding, Action::kHandOver}));
  EXPECT_EQ(review(Stage::kMapped, {.producer = Presence::kExpelled, .granted = true}).action, Action::kDetach);
  EXPECT_EQ(next_move(Stage::kEnding, Event::kHandedOver, {}).action, Action::kDetach);
}

TEST(Attachment, TheRingsOfAProducerThatIsCutOffStayMappedAndUnreadUntilItHasGone) {
  EXPECT_EQ(review(Stage::kReading, {.producer = Presence::kCutOff}), (Move{Stage::kRestarting, Action::kHandOver}));
  EXPECT_EQ(review(Stage::kMapped, {.producer = Presence::kCutOff, .granted = true}), Move{Stage::kMapped});
  EXPECT_EQ(review(Stage::kMapped, {.producer = Presence::kGone}), (Move{Stage::kReading, Action::kStartFeed}));
}

}  // namespace
}  // namespace attachment
}  // namespace gpulog
