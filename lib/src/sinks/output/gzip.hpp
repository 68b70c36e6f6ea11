// gzip, in parts that several threads can compress. They make one member, since browsers read no more than that.
#pragma once

#include <string>
#include <string_view>

#include "gpulog/abi/base.hpp"

namespace gpulog {

struct GzipPart {
  explicit GzipPart(std::string_view text);

  std::string bytes;
  u64 text_bytes;
  u32 check;
};

/// What stands before the parts and after them.
class GzipFrame {
 public:
  static constexpr std::string_view kStart{"\x1f\x8b\x08\0\0\0\0\0\0\x03", 10};

  void note(const GzipPart& part);
  [[nodiscard]] std::string end() const;

 private:
  u32 check_ = 0;
  u32 text_bytes_ = 0;
};

std::string gzip(std::string_view text);

}  // namespace gpulog
