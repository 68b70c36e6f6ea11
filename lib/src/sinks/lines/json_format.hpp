// The log format; docs/log-format.md describes it.
#pragma once

#include "reader/decode/message.hpp"
#include "reader/drain/sink.hpp"
#include "sinks/lines/line_format.hpp"

namespace gpulog {

/// How every line begins.
inline constexpr std::string_view kJsonLineStart = R"({"time":")";

/// Writes times as a line has them, but for the Z. Only the fraction changes within a second.
class UtcTimes {
 public:
  void append(Buffer& out, i64 time_ns);

 private:
  u64 second_ = ~0ULL;
  std::string prefix_;
};

class JsonFormat final : public LineFormat {
 public:
  explicit JsonFormat(const Ring& ring);

  void prepare(const Site& site) override;
  void append(Buffer& out, const Batch& batch, std::span<const Record* const> records) const override;

 private:
  struct Member {
    std::string before;
    const Value* value;
  };
  struct Prepared {
    std::string names;  ///< The members that say which site this is.
    MessageText message;
    std::vector<Member> members;
    std::string closing;
  };

  void append_body(Buffer& out, const Record& record, const Payload& payload) const;

  std::array<std::string, 5> identity_;  ///< By level: all that lies between the time and the sequence number.
  PerSite<Prepared> sites_;
};

}  // namespace gpulog
