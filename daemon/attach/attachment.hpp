// The life of one segment in the daemon.
//
//   kMapping --mapped--> kMapped --granted, or it has gone--> kReading --it has gone, or is expelled--> kEnding
//                           ^                                    | reload, it is cut off, or the daemon leaves
//                           '---------- handed over -------- kRestarting
//
// A failure, a withdrawal before reading, and the end of a feed for any other reason lead to kDetached.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::attachment {

enum class Stage : u8 { kMapping, kMapped, kReading, kRestarting, kEnding, kDetached };

enum class Event : u8 {
  kReview,  ///< The Facts may have changed.
  kMapped,
  kUnusable,
  kWithdrawn,
  kRestart,
  kHandedOver,  ///< Its feed has stopped at a commit, as it was asked to.
  kBrokeOff,    ///< Its feed has failed for a reason that may pass.
  kFeedEnded,   ///< Its feed has read all, or has failed.
};

enum class Presence : u8 {
  kConnected,
  kGone,
  kExpelled,  ///< It is alive, but has broken the protocol, and must read its own rings.
  kCutOff,    ///< It has closed its connection, and reads its own rings until it has gone.
};

struct Facts {
  Presence producer = Presence::kConnected;
  bool daemon_leaving = false;
  bool granted = false;
  bool may_finish = true;  ///< The session's own ring waits for the others, since it carries the news of a death.
};

enum class Action : u8 { kNone, kConfirm, kStartFeed, kHandOver, kFinishFeed, kDetach };

struct Move {
  Stage next;
  Action action = Action::kNone;
  bool operator==(const Move&) const = default;
};

constexpr Move review(Stage stage, Facts facts) {
  const bool has_feed = stage != Stage::kMapping && stage != Stage::kMapped;
  if (facts.daemon_leaving || (has_feed && stage != Stage::kReading)) return {stage};
  if (facts.producer == Presence::kExpelled)
    return has_feed ? Move{Stage::kEnding, Action::kHandOver} : Move{Stage::kDetached, Action::kDetach};
  if (facts.producer == Presence::kCutOff) return has_feed ? Move{Stage::kRestarting, Action::kHandOver} : Move{stage};
  // A producer that has gone cannot hand its segments over, and has no reader of its own any more.
  const bool gone = facts.producer == Presence::kGone;
  if (stage == Stage::kMapped && (facts.granted || gone)) return {Stage::kReading, Action::kStartFeed};
  if (stage == Stage::kReading && gone && facts.may_finish) return {Stage::kEnding, Action::kFinishFeed};
  return {stage};
}

constexpr Move next_move(Stage stage, Event event, Facts facts) {
  constexpr Move kDetach{Stage::kDetached, Action::kDetach};
  switch (event) {
    case Event::kReview: return review(stage, facts);
    case Event::kMapped: return {Stage::kMapped, Action::kConfirm};
    case Event::kWithdrawn: return stage == Stage::kMapping || stage == Stage::kMapped ? kDetach : Move{stage};
    case Event::kRestart: return stage == Stage::kReading ? Move{Stage::kRestarting, Action::kHandOver} : Move{stage};
    case Event::kHandedOver: return stage == Stage::kRestarting ? Move{Stage::kMapped} : kDetach;
    case Event::kBrokeOff: return {Stage::kMapped};
    case Event::kUnusable:
    case Event::kFeedEnded: break;
  }
  return kDetach;
}

}  // namespace gpulog::attachment
