// From the names that a user gives to the files that hold each line once, in order.
#pragma once

#include "saved/saved_file.hpp"

namespace gpulog {

/// A log brings its rotated copies with it, the oldest first. The warnings and incidents that are named with it give
/// only the lines that it no longer has. Logs keep the order of `names`. With `may_be_missing`, a file that does not
/// exist is awaited; otherwise this throws.
std::vector<SavedFile> open_logs(const std::vector<std::string>& names, bool may_be_missing = false);

/// Adds the incidents of each log that has rotated, since its first NaN may be nowhere else by now.
std::vector<std::string> with_incidents(std::vector<std::string> names);

/// Gives `use` the lines of all those, in order, each with the name of its log. Returns whether all were gpulog's.
bool read_logs(const std::vector<std::string>& names, const LineFilter& filter,
               const std::function<void(const Line&, const std::string& log)>& use);

}  // namespace gpulog
