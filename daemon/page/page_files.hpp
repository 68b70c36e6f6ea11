// The page's own files, which hold no data.
#pragma once

#include <array>
#include <string>

namespace gpulog {

struct PageFile {
  const char* name;  ///< Empty for the page itself, which has a tag for each of the others.
  const char* type;
  std::string text;
};

const std::array<PageFile, 4>& page_files();

/// The page with the others inside it, in two parts. A report's data goes between them.
std::pair<std::string, std::string> page_in_one_file();

}  // namespace gpulog
