// gpulog export
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/standard_output.hpp"
#include "saved/saved_logs.hpp"
#include "saved/table.hpp"

namespace gpulog {

int export_table(const ExportOptions& options) {
  Table table{options.fields};
  const bool is_clean = read_logs(options.files, options.filter,
                                  [&table](const Line& line, const std::string& log) { table.add(line, log); });
  if (const auto pattern = table.unused_pattern()) {
    throw std::runtime_error{fmt::format("no line{} has the field \"{}\"{}",
                                         options.filter == LineFilter{} ? "" : " that passes the filters", *pattern,
                                         table.some_fields().empty() ? "" : "; there are " + table.some_fields())};
  }
  table.write({options.with_time, !options.is_raw}, write_out);
  if (const std::size_t count = table.figures_left_out(); count != 0 && !options.is_raw)
    fmt::print(stderr, "gpulog: a watched model's {} figures are left out; name some, as in --field 'gradient/*/l2'\n",
               count);
  return is_clean ? 0 : 1;
}

}  // namespace gpulog
