// Host threads as producers, and the daemon on its own.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <gpulog/gpulog.hpp>
#include <list>
#include <thread>

#include "bench.hpp"

using bench::Daemon;
using bench::report;
using bench::seconds_for;
using bench::u32;
using bench::u64;
using namespace std::chrono_literals;

namespace {

const gpulog::SessionOptions kHostOnly{true};

void log_rows(u32 count) {
  for (u32 row = 0; row < count; ++row) GPULOG_INFO("row {row} has norm {norm}", row, static_cast<float>(row) * 0.37F);
}

/// What gpulog writes for log_rows, by the C library. It too formats the date once a second.
void print_rows(std::FILE* file, u32 count) {
  char date[32] = "";
  time_t second = 0;
  const int pid = getpid();
  for (u32 row = 0; row < count; ++row) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    if (std::tm parts{}; std::exchange(second, now.tv_sec) != now.tv_sec)
      (void)std::strftime(date, sizeof date, "%FT%T", gmtime_r(&second, &parts));
    const double norm = static_cast<float>(row) * 0.37F;
    (void)std::fprintf(
        file,
        R"({"time":"%s.%09ldZ","level":"info","host":"node","user":"root","app":"bench","pid":%d,"session":"9f3c61d20b7e48a5","ring":1,"seq":%u,"at":"host_cases.cpp:28","function":"log_rows","tid":%d,"message":"row %u has norm %.9g","fields":{"row":%u,"norm":%.9g}})"
        "\n",
        date, now.tv_nsec, pid, row, pid, row, norm, row, norm);
  }
}

double seconds_to_run(const std::vector<std::string>& command) {
  const bench::StdoutTo discard{"/dev/null"};
  return seconds_for([&] {
    const pid_t child = fork();
    if (child == 0) {
      std::vector<const char*> words;
      words.reserve(command.size() + 1);
      for (const std::string& word : command) words.push_back(word.c_str());
      words.push_back(nullptr);
      execvp(words[0], const_cast<char**>(words.data()));
      std::_Exit(127);
    }
    int status = 1;
    waitpid(child, &status, 0);
    bench::expect_equal("the exit status of " + command[0], status, 0);
  });
}

/// A ring with this many records of 12 fields, each written once.
gpulog::StepRing wide_ring(const gpulog::Session& session, u32 records) {
  std::vector<gpulog::StepDeclaration> declarations;
  declarations.reserve(records);
  for (u32 i = 0; i < records; ++i)
    declarations.push_back({i / 16,
                            i % 16,
                            fmt::format("kernel{}", i / 16),
                            fmt::format("record{}", i % 16),
                            {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"}});
  gpulog::StepRing ring{session, declarations};
  ring.tick();
  for (u32 i = 0; i < records; ++i)
    ring.view().record(i / 16, i % 16, 0.1 * i, 1.5, 2.25, 1e-7 * i, 4, 5, 6.1, 7, 8, 9.9, 10, 11);
  return ring;
}

}  // namespace

BENCH_CASE(host_json, kNothing) {
  constexpr u32 kRows = 3'000'000;
  const Daemon daemon{Daemon::Lines::kToFile};
  gpulog::Session session{"bench", kHostOnly};
  report("a host thread to JSON lines in a file", kRows / 1e6 / seconds_for([&] { log_rows(kRows), session.flush(); }),
         "M lines/s");
  bench::expect_equal("lines in the file", static_cast<double>(bench::count_lines(daemon.log())), kRows);
  std::FILE* file = std::fopen(daemon.path("printed").c_str(), "w");
  report("fprintf of the same line",
         kRows / 1e6 / seconds_for([&] { print_rows(file, kRows), (void)std::fclose(file); }), "M lines/s");
  report("the thread's own time for each, in a burst that fits the ring",
         bench::median_of(9, [&] { return session.flush(), seconds_for([] { log_rows(20'000); }) / 20'000 * 1e9; }),
         "ns");
}

BENCH_CASE(saved_lines, kNothing) {
  constexpr u32 kSteps = 4'000'000;
  const Daemon daemon{Daemon::Lines::kToFile};
  {
    const gpulog::Session session{"bench", kHostOnly};
    gpulog::StepRing ring{session, {{0, 0, "train", "update", {"loss", "norm"}}}};
    for (u32 step = 1; step <= kSteps; ++step) {
      ring.tick();
      ring.view().record(0, 0, 1e3 / std::sqrt(step), 0.37 * (step % 1000));
    }
  }
  daemon.expect_delivered(kSteps);
  const std::string log = daemon.log();
  const std::string tool = bench::sibling("gpulog");
  report("the file", static_cast<double>(std::filesystem::file_size(log)) / 1e9, "GB");
  const auto time = [](const std::string& what, const std::string& command) {
    // Through a pipe, since grep stops at its first match if its output is discarded.
    report(what, bench::median_of(5, [&] { return seconds_to_run({"sh", "-c", command + " 2>&1 | cat"}); }), "s");
  };
  for (const auto& [filter, text] : {std::pair{"--level warn", "warn"},
                                     {"--step 5000", "'\"step\":5000,'"},
                                     {"--kernel zzz", "zzz"},
                                     {"--text 1.2345", "1.2345"},
                                     {"--app bench", "bench"},
                                     {"--app bench --json", "bench"}}) {
    time(fmt::format("gpulog tail {}", filter), fmt::format("{} tail {} {}", tool, filter, log));
    time(fmt::format("grep -F {}", text), fmt::format("grep -F {} {}", text, log));
  }
  time("gpulog export", fmt::format("{} export {}", tool, log));
  time("gpulog report", fmt::format("{} report {} -o {}", tool, log, daemon.path("run.html")));
}

BENCH_CASE(many_sites, kNothing) {
  constexpr u32 kRecords = 4'000'000;
  for (const u32 count : {10U, 10'000U}) {
    const Daemon daemon{Daemon::Lines::kToFile};
    gpulog::Session session{"bench", kHostOnly};
    std::vector<gpulog_site*> sites(count);
    for (u32 line = 0; line < count; ++line) {
      const gpulog_site_description description{0, 2, "many.cu", line, "kernel", "", "row {row}", "I"};
      sites[line] = gpulog_site_create(&description);
    }
    const double seconds = seconds_for([&] {
      for (u32 i = 0; i < kRecords; ++i) gpulog_site_write(session.handle(), sites[i % count], &i, sizeof i);
      session.flush();
    });
    daemon.expect_delivered(kRecords);
    report(fmt::format("{} sites in turn, to JSON", count), kRecords / 1e6 / seconds, "M lines/s");
    for (gpulog_site* site : sites) gpulog_site_destroy(site);
  }
}

BENCH_CASE(host_metrics, kNothing) {
  for (const int producers : {1, 4, 64}) {
    const u32 rows = 40'000'000 / static_cast<u32>(producers);
    const Daemon daemon;
    const double seconds = bench::in_processes(producers, [rows](const auto& mark) {
      gpulog::Session session{"bench", kHostOnly};
      mark(), log_rows(rows), session.flush(), mark();
    });
    daemon.expect_delivered(u64{rows} * static_cast<u64>(producers));
    report(fmt::format("{} host producers into metrics", producers), rows / 1e6 * producers / seconds, "M records/s");
  }
  const Daemon daemon;
  gpulog::Session session{"bench", kHostOnly};
  gpulog::StepRing ring{session, {{0, 0, "k", "r", {"a", "b", "c", "d"}}}};
  constexpr u32 kSteps = 5'000'000;
  const double seconds = seconds_for([&, view = ring.view()] {
    for (u32 i = 0; i < kSteps; ++i) ring.tick(), view.record(0, 0, i, 1, 2, 3);
    session.flush();
  });
  daemon.expect_delivered(kSteps);
  report("ticks with a step record, into metrics", kSteps / 1e6 / seconds, "M steps/s");
}

BENCH_CASE(reader, kNothing) {
  static constexpr u32 kRows = 3'500'000;
  const Daemon daemon;
  gpulog::Session session{"bench", {true, gpulog::OnFull::kPatient, 256 << 20}};
  const auto drain_backlog = [&] {
    kill(daemon.pid(), SIGSTOP);
    log_rows(kRows);
    return kRows / 1e6 / seconds_for([&] { kill(daemon.pid(), SIGCONT), session.flush(); });
  };
  report("a backlog in one ring, into metrics", bench::median_of(7, drain_backlog), "M records/s");
  daemon.expect_delivered(u64{7} * kRows);
}

BENCH_CASE(host_collector, kNothing) {
  constexpr u32 kRows = 1'000'000;
  gpulog::Collector collector{kHostOnly};
  std::size_t taken = 0;
  report("written, and taken as typed messages",
         kRows / 1e6 / seconds_for([&] { log_rows(kRows), taken = collector.take().size(); }), "M records/s");
  bench::expect_equal("messages taken", static_cast<double>(taken), kRows);
}

BENCH_CASE(churn, kNothing) {
  const Daemon daemon{Daemon::Lines::kToFile};
  u64 done = 0;
  for (const u64 total : {1000U, 10'000U}) {
    const auto count = static_cast<double>(total - done);
    const double seconds = seconds_for([&] {
      for (; done < total; ++done) {
        const gpulog::Session session{"short", kHostOnly};
        log_rows(1);
      }
    });
    std::this_thread::sleep_for(500ms);
    const std::string when = fmt::format("after {} short producers: ", total);
    report(when + "time for each", seconds / count * 1e3, "ms");
    report(when + "the daemon's own memory", daemon.status_kb("RssAnon") / 1e3, "MB");
    report(when + "its mappings", static_cast<double>(daemon.mappings()), "");
    report(when + "its open files", static_cast<double>(daemon.open_files()), "");
  }
  daemon.expect_delivered(done);
}

BENCH_CASE(idle, kNothing) {
  const Daemon daemon{Daemon::Lines::kToFile, "stall_after = \"1h\""};
  double share = 0;
  double megabytes = 0;
  std::thread meter{[&] {
    std::this_thread::sleep_for(5s);
    const double before = daemon.cpu_seconds();
    std::this_thread::sleep_for(4s);
    share = (daemon.cpu_seconds() - before) / 4;
    megabytes = (daemon.status_kb("RssAnon") + daemon.status_kb("RssFile")) / 1e3;
  }};
  bench::in_processes(128, [](const auto& mark) {
    const gpulog::Session session{"idle", kHostOnly};
    const gpulog::StepRing ring = wide_ring(session, 4);
    log_rows(1);
    mark(), std::this_thread::sleep_for(9.5s), mark();
  });
  meter.join();
  daemon.expect_delivered(u64{128} * 5);
  report("128 producers with 256 idle rings: the daemon's CPU", 100 * share, "% of a core");
  report("its memory, beyond the rings", megabytes, "MB");
}

BENCH_CASE(scrape, kNothing) {
  for (const u32 records : {137U, 1370U}) {
    const Daemon daemon;
    gpulog::Session session{"bench", kHostOnly};
    const double before = daemon.status_kb("RssAnon");
    const gpulog::StepRing ring = wide_ring(session, records);
    session.flush();
    const std::string page = daemon.scrape();
    const std::string size = fmt::format("{} series: ", std::ranges::count(page, '}'));
    report(size + "a scrape", bench::median_of(7, [&] { return seconds_for([&] { (void)daemon.scrape(); }) * 1e3; }),
           "ms");
    report(size + "the daemon's memory grew by", (daemon.status_kb("RssAnon") - before) / 1e3, "MB");

    std::atomic<bool> stop{false};
    std::thread scraper{[&] {
      while (!stop) (void)daemon.scrape();
    }};
    std::vector<double> waits(2000);
    for (double& wait : waits) wait = seconds_for([&] { log_rows(1), session.flush(); }) * 1e3;
    stop = true;
    scraper.join();
    report(size + "a message's delivery during scrapes, p99", bench::quantile(waits, 0.99), "ms");
    daemon.expect_delivered(records + waits.size());
  }
}
