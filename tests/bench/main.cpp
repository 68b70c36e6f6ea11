#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <gpulog/gpulog.hpp>
#include <map>

#include "bench.hpp"

namespace bench {
namespace {

struct Entry {
  Needs needs;
  void (*run)();
};

std::map<std::string, Entry>& cases() {
  static std::map<std::string, Entry> all;
  return all;
}

bool as_json = false;
const char* current_case = "";

/// Each case has a process of its own, so that none inherits another's CUDA context or sessions.
bool succeeds(const std::function<void()>& work) {
  (void)std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
      std::exit(0);  // NOLINT(concurrency-mt-unsafe)
    } catch (const std::exception& error) {
      if (*error.what() != 0) fmt::print(stderr, "{}: FAILED: {}\n", current_case, error.what());
      std::_Exit(1);
    }
  }
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool has_gpu() {
  return succeeds([] {
    if (!gpulog::Collector{}.on_gpu()) throw std::runtime_error{""};
  });
}

}  // namespace

Case::Case(const char* name, Needs needs, void (*run)()) noexcept { cases()[name] = {needs, run}; }

void report(const std::string& what, double value, const char* unit) {
  if (as_json) {
    fmt::print(R"({{"case":"{}","what":"{}","value":{:.6g},"unit":"{}"}}{})", current_case, what, value, unit, '\n');
  } else {
    fmt::print("  {:<66} {:>10.{}f} {}\n", what, value, std::abs(value) >= 100 ? 0 : 2, unit);
  }
  (void)std::fflush(stdout);
}

void expect_equal(const std::string& what, double actual, double expected) {
  if (actual != expected) throw std::runtime_error{fmt::format("{} is {}, expected {}", what, actual, expected)};
}

}  // namespace bench

int main(int argc, char** argv) {
  std::vector<std::string> chosen{argv + 1, argv + argc};
  bench::as_json = std::erase(chosen, "--json") != 0;
  const bool gpu = std::erase(chosen, "--cpu") == 0 && bench::has_gpu();
  if (!std::ranges::all_of(chosen, [](const std::string& name) { return bench::cases().contains(name); })) {
    fmt::print(stderr, "Usage: gpulog-bench [--json] [--cpu] [CASE...]\nFiles go to $TMPDIR, or /var/tmp. Cases:\n");
    for (const auto& [name, entry] : bench::cases())
      fmt::print(stderr, "  {}{}\n", name, entry.needs == bench::Needs::kGpu ? " (GPU)" : "");
    return 2;
  }
  int failures = 0;
  for (const auto& [name, entry] : bench::cases()) {
    if (!chosen.empty() && std::ranges::find(chosen, name) == chosen.end()) continue;
    const bool skipped = entry.needs == bench::Needs::kGpu && !gpu;
    if (!bench::as_json) fmt::print("{}{}\n", name, skipped ? ": skipped" : "");
    bench::current_case = name.c_str();
    if (!skipped && !bench::succeeds(entry.run)) ++failures;
  }
  return failures == 0 ? 0 : 1;
}
