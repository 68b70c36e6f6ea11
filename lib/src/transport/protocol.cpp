#include "transport/protocol.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <stdexcept>

namespace gpulog {
namespace {

/// A message header with room for one fd. Padding makes that room for two; the kernel closes any more.
struct Envelope {
  explicit Envelope(Message& message) : body{&message, sizeof message} {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  iovec body;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Message Message::make(MessageType type, u64 id, u64 value, std::string_view text) {
  Message message{.type = type, .id = id, .value = value};
  text.copy(message.text_bytes, sizeof message.text_bytes);
  return message;
}

std::string_view Message::text() const { return {text_bytes, strnlen(text_bytes, sizeof text_bytes)}; }

bool send_message(int socket, const Message& message, int fd) {
  Message copy = message;
  Envelope envelope{copy};
  if (fd >= 0) {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  } else {
    envelope.header.msg_controllen = 0;
  }
  return sendmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof message;
}

Received receive_message(int socket) {
  Received received;
  Envelope envelope{received.message};
  ssize_t bytes = recvmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A peer that closes with our messages unread causes one reset, ahead of the messages that it had sent.
  if (bytes < 0 && errno == ECONNRESET) bytes = recvmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) return received;
  const cmsghdr* rights = bytes < 0 ? nullptr : CMSG_FIRSTHDR(&envelope.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
      received.fd = Fd{fd};
    }
  }
  received.state = bytes > 0 ? Received::State::kMessage : Received::State::kClosed;
  if (bytes <= 0) return received;
  const Message& message = received.message;
  const bool ours = bytes >= 8 && message.magic == kProtocolMagic;
  if (ours && message.version != kProtocolVersion) {
    throw std::runtime_error{fmt::format("the peer speaks protocol version {}, expected {}; upgrade the older side",
                                         message.version, kProtocolVersion)};
  }
  if (!ours || bytes != sizeof message || (envelope.header.msg_flags & MSG_TRUNC) != 0) {
    throw std::runtime_error{"the peer sent something that is not a gpulog message"};
  }
  return received;
}

}  // namespace gpulog
