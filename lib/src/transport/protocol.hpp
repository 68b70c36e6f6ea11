// The conversation between a session and the daemon, over a SOCK_SEQPACKET Unix socket. See docs/architecture.md.
#pragma once

#include <string>
#include <string_view>

#include "gpulog/abi/base.hpp"
#include "os/fd.hpp"

namespace gpulog {

inline constexpr u32 kProtocolMagic = 0x676c7067;  // "gplg"
inline constexpr u16 kProtocolVersion = 1;

// NOLINTNEXTLINE(performance-enum-size): its size is part of the protocol.
enum class MessageType : u16 {
  // From the producer.
  kHello = 1,  ///< `id`: the token that Status::owner holds while this connection's daemon may read.
  kOffer,      ///< `id` names the segment from here on. `value`: its bytes. Carries its fd, and `transport`.
  kGrant,      ///< The library has stopped reading `id`, and has made the daemon its owner.
  kWithdraw,   ///< The daemon will not be given `id` after all.
  kWake,       ///< Someone waits for a flush.
  kAskReport,  ///< For the table of kernel times.
  // From the daemon.
  kWelcome,  ///< `value`: 1 if it will try CUDA IPC. `text`: where records go.
  kMapped,   ///< It can read `id`.
  kRefused,  ///< It cannot, or no longer will; with an `id` of zero, any segment. `text`: why.
  kLevel,    ///< `value`: the session's new Level.
  kReport,   ///< Carries a memfd with `value` bytes of text.
  kTrace,    ///< `value`: 1 while anyone takes a trace of the session, and then 0.
  kCollect,  ///< One of those ends, and wants all marks and open waits. `value` numbers these requests.
  // From the producer.
  kCollected,  ///< They have been delivered for the request `value`.
};

struct Message {
  u32 magic = kProtocolMagic;
  u16 version = kProtocolVersion;
  MessageType type = MessageType::kHello;
  u64 id = 0;
  u64 value = 0;
  u64 transport = 0;
  char text_bytes[480] = {};  ///< Ends at the first NUL, if any.

  static Message make(MessageType type, u64 id = 0, u64 value = 0, std::string_view text = {});
  [[nodiscard]] std::string_view text() const;
};
static_assert(sizeof(Message) == 512);

/// Never blocks and raises no signal. False if the peer has gone, or is too far behind to take the message.
bool send_message(int socket, const Message& message, int fd = -1);

struct Received {
  enum class State : u8 { kMessage, kNothing, kClosed };
  State state = State::kNothing;
  Message message;
  Fd fd;
};

/// Never blocks. Throws if what arrived is not a message of this version.
Received receive_message(int socket);

}  // namespace gpulog
