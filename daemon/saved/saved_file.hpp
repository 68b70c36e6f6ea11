// One file of lines, which may grow, and whose name rotation may give to another.
#pragma once

#include <functional>

#include "logs/line_reader.hpp"
#include "saved/line_parser.hpp"

namespace gpulog {

class SavedFile {
 public:
  SavedFile(std::string path, Fd fd);

  /// It is read once it has appeared. It follows the rotated copy that starts with the line `after`, if there is one.
  static SavedFile awaited(std::string path, std::string after);

  enum class Reach : u8 {
    kEnd,        ///< With a last line that has no line break.
    kSoFar,      ///< Whole lines only.
    kRotations,  ///< And on into the files that have had its name since.
  };

  /// `prepare` gets blocks of lines on several threads at once, with an empty buffer. `use` then gets each, in order.
  struct Visitor {
    std::function<void(std::span<const Line>, Buffer&)> prepare;
    std::function<void(std::span<const Line>, const Buffer&)> use;
  };

  /// Reads on from where it was. Returns whether there was anything. What it throws names the file.
  bool read(Reach reach, const LineFilter& filter, const Visitor& visitor);

  /// Goes back, so that about `bytes` are left, or to the start of a compressed file. Returns whether all is left.
  /// A pipe stays where it is.
  bool go_back(u64 bytes);

  /// Prints which lines were not gpulog's, and any damage to compressed data, each once. Returns whether there ever
  /// were any.
  bool complain();

  [[nodiscard]] bool is_open() const { return lines_.has_value(); }
  /// The device and the inode of a regular file.
  [[nodiscard]] std::optional<std::pair<u64, u64>> id() const;
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& first_line() const { return first_line_; }

  std::string log;          ///< The name of the log that this is, or is a rotated copy of.
  bool is_written = false;  ///< Whether more lines may come.

 private:
  struct Block {
    Buffer text;
    bool starts_file = false;
  };

  void begin(Fd fd);
  bool next_block(Reach reach, Block& block);
  bool take_lines(Reach reach, Block& block);
  bool move_on();
  [[nodiscard]] Fd successor() const;
  void count(const Block& block, const LineParser::Result& parsed);

  std::string path_;
  std::optional<LineReader> lines_;
  std::string first_line_;
  bool is_at_start_ = true;
  bool has_been_replaced_ = false;
  std::optional<u64> line_number_ = 0;  ///< Unknown after a jump.
  u64 bad_lines_ = 0;
  std::string complaints_;
  bool is_damaged_ = false;  ///< From here on.
  std::string damage_;       ///< Yet to be told.
};

/// An empty Fd, with errno set, if it fails. "-" is standard input.
Fd open_to_read(const std::string& path);

}  // namespace gpulog
