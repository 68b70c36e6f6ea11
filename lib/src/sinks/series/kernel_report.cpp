#include "sinks/series/kernel_report.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>

#include "reader/decode/utf8.hpp"
#include "sinks/series/gpu_time.hpp"
#include "sinks/series/summary.hpp"

namespace gpulog {
namespace {

struct Sum {
  u64 launches = 0;
  double seconds = 0;

  static Sum of(std::span<const Sample* const> rows) {
    Sum sum;
    for (const Sample* row : rows) sum.add(*row);
    return sum;
  }
  void add(const Sample& row) {
    launches += row.as<Durations>().count;
    seconds += row.as<Durations>().sum;
  }
};

constexpr std::string_view kColumns = "  {:>10} {:>11} {:>6} {:>11}";
constexpr std::string_view kSpread = " {:>11} {:>11} {:>11}";

std::string columns_of(Sum part, Sum all, bool has_mean) {
  return fmt::format(kColumns, part.launches, duration_text(part.seconds),
                     fmt::format("{:.1f}%", all.seconds == 0 ? 0 : 100 * part.seconds / all.seconds),
                     has_mean ? duration_text(part.seconds / static_cast<double>(part.launches)) : "");
}

std::string name_of(const Sample& row) { return "  " + escaped(row.key->labels[0], Escaping::kTerminal) + '\n'; }

std::string heading_of(const JobSnapshot& job) {
  return fmt::format("gpulog: kernel times of {}\n", title_of(job)) +
         fmt::format(kColumns, "launches", "total", "share", "mean");
}

}  // namespace

std::string duration_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.3f} s ", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.3f} ms", seconds * 1e3) : fmt::format("{:.2f} us", seconds * 1e6);
}

std::vector<const Sample*> timed_kernels_of(const JobSnapshot& job) {
  std::vector<const Sample*> rows;
  for (const Sample& row : job.each(family::kKernelDuration)) {
    if (row.as<Durations>().count != 0) rows.push_back(&row);
  }
  std::ranges::stable_sort(rows, std::greater{}, [](const Sample* row) { return row->as<Durations>().sum; });
  return rows;
}

std::string kernel_report_of(const JobSnapshot& job) {
  const std::vector<const Sample*> rows = timed_kernels_of(job);
  if (rows.empty()) return {};
  const Sum all = Sum::of(rows);
  std::string report = heading_of(job) + fmt::format(kSpread, "min", "max", "p99") + "  name\n";
  for (const Sample* row : rows) {
    const auto& times = row->as<Durations>();
    report += columns_of(Sum::of({&row, 1}), all, true) +
              fmt::format(kSpread, duration_text(times.least), duration_text(times.greatest),
                          duration_text(times.quantile(0.99))) +
              name_of(*row);
  }
  return report + columns_of(all, all, false) + fmt::format(kSpread, "", "", "") + "  total\n";
}

std::string kernel_overview_of(const JobSnapshot& job) {
  constexpr std::size_t kMostRows = 15;
  const double timed = job.total(family::kGpuTimed);
  if (timed == 0) return kernel_report_of(job);
  const std::vector<const Sample*> rows = timed_kernels_of(job);
  const Sum all = Sum::of(rows);
  std::string report = heading_of(job) + "  name\n";
  for (const Sample* row : rows | std::views::take(kMostRows))
    report += columns_of(Sum::of({&row, 1}), all, true) + name_of(*row);
  if (rows.size() > kMostRows)
    report += columns_of(Sum::of(std::span{rows}.subspan(kMostRows)), all, false) +
              fmt::format("  {} more\n", rows.size() - kMostRows);
  report += columns_of(all, all, false) + "  total, of which\n";
  std::array<Sum, kKernelClassNames.size()> classes;
  for (const Sample* row : rows) classes.at(static_cast<u8>(class_of_kernel(row->key->labels[0]))).add(*row);
  for (std::size_t i = 0; i < classes.size(); ++i)
    report += columns_of(classes.at(i), all, false) + fmt::format("  {}\n", kKernelClassNames.at(i));
  return report + fmt::format("  no kernel ran for {:.1f}% of the {:.4g} s from the first to the last\n",
                              100 * std::max(1 - job.total(family::kGpuBusy) / timed, 0.0), timed);
}

std::string fitted_to_terminal(std::string_view table, int fd) {
  constexpr std::size_t kShortestName = 24;
  winsize terminal{};
  if (ioctl(fd, TIOCGWINSZ, &terminal) != 0 || terminal.ws_col == 0) return std::string{table};
  std::string fitted;
  for (std::size_t width = terminal.ws_col; !table.empty();) {
    const std::string_view line = table.substr(0, table.find('\n'));
    table.remove_prefix(std::min(line.size() + 1, table.size()));
    if (line.ends_with("  name")) width = std::max<std::size_t>(terminal.ws_col, line.rfind(' ') + kShortestName);
    fitted += shortened(std::string{line}, std::max(width, kShortestName)) + '\n';
  }
  return fitted;
}

}  // namespace gpulog
