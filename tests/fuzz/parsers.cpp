// libFuzzer target for all that the daemon reads from a producer, and the tool from a log. The last byte chooses the
// parser.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>

#include <boost/json/src.hpp>

#include "digest/verdict.hpp"
#include "page/page_data.hpp"
#include "saved/line_parser.hpp"
#include "saved/table.hpp"
#include "sinks/series/kernel_report.hpp"
#include "sinks/series/series_sink.hpp"
#include "sinks/series/summary.hpp"
#include "support/hand_made_ring.hpp"
#include "transport/protocol.hpp"

// The hand-made ring's writers need these, and the library that has them is not instrumented.
uint64_t gpulog_host_clock_ns() { return 1; }
uint32_t gpulog_host_thread_id() { return 1; }
void gpulog_host_pause(uint32_t /*nanoseconds*/) {}

namespace {

using namespace gpulog;  // NOLINT(google-build-using-namespace)
using testing::HandMadeRing;

/// Reads to the end through every sink. Whatever the bytes were, each line must be JSON.
void read_all(HandMadeRing& ring) {
  Registry table;
  try {
    ring.attach();
  } catch (const BadSegment&) {
    return;
  }
  SeriesSink series{table.lease(ring.source->ring()), ring.source->ring()};
  for (int poll = 0; poll < 8 && !ring.batch.last; ++poll) {
    ring.read(std::chrono::seconds{3}, poll < 3 ? Ending::kNone : Ending::kProducerGone);
    for (const Site* site : ring.batch.new_sites) series.prepare(*site);
    series.accept(ring.batch, std::make_shared<CommitWindow>(ring.source->segment(), [] {})->open({}));
    for (std::string_view lines = ring.json.view(); !lines.empty(); lines.remove_prefix(lines.find('\n') + 1)) {
      boost::json::parse(lines.substr(0, lines.find('\n')));
    }
  }
  for (const JobSnapshot& job : table.snapshot(Runs::kLatest))
    summary_of(job), kernel_report_of(job), kernel_overview_of(job);
}

void fuzz_handshake(FuzzedDataProvider& input) {
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "create a socket");
  const Fd ours{ends[0]};
  const Fd theirs{ends[1]};
  const std::string bytes = input.ConsumeRandomLengthString(600);
  send(theirs.get(), bytes.data(), bytes.size(), 0);
  try {
    (void)receive_message(ours.get()).message.text();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  HandMadeRing ring;
  input.ConsumeData(&ring.header().description.kind, 256);
  read_all(ring);
}

/// One catalog entry, and one record and one wait that refer to it.
void fuzz_catalog(FuzzedDataProvider& input, bool as_message) {
  HandMadeRing ring;
  ring.write(abi::Syntax::kBraces, "{}", input.ConsumeRandomLengthString(200));
  abi::EntryHeader& header = *ring.at<abi::EntryHeader>(ring.layout.catalog);
  input.ConsumeData(&header, as_message ? 0 : sizeof header);
  header.syntax = input.ConsumeIntegralInRange<u8>(0, 2);
  header.bytes = 1024;
  const std::string texts = (as_message ? std::string(3, '\0') : "") + input.ConsumeBytesAsString(900);
  std::memset(&header + 1, 0, 1024 - sizeof header);
  texts.copy(reinterpret_cast<char*>(&header + 1), texts.size());
  ring.header().status.open_waits = 1;
  read_all(ring);
}

/// Bytes at chosen places of a working ring.
void fuzz_ring(FuzzedDataProvider& input, abi::SourceKind kind) {
  HandMadeRing ring{testing::describe_segment(kind, kind == abi::kStepSource ? 16 : abi::kMinEventSlots)};
  if (kind == abi::kEventSource) {
    for (std::size_t i = 0; i < 3; ++i)
      ring.write(abi::Syntax::kBraces, "{a}", 1.5),
          ring.write(abi::Syntax::kPrintf, "%s%*d", std::string(40 * i, 'x'), 3, 4);
    const short grid[2][3] = {};
    ring.write(abi::Syntax::kBraces, "{a} {b} {c}", array(&grid[0][0], 2, 2, 3), array(grid), "text");
    ring.kind = abi::SiteKind::kSpan;
    ring.write(abi::Syntax::kBraces, "", abi::entry_mark(0, 0), u64{0}, 0U, ~0U);
  }
  for (u32 slot = 0; slot < 16 && kind == abi::kStepSource; ++slot) {
    ring.at<abi::StepRecord>(ring.layout.slots)[slot] = {
        abi::kDefaultStepMagic, slot / 2, static_cast<u8>(slot % 2), 0, 2, 0, 0, {1, 2}};
  }
  while (input.remaining_bytes() != 0) {
    const auto [start, length] = input.PickValueInArray<std::pair<u64, u64>>(
        {{offsetof(abi::Header, status), sizeof(abi::Header) - offsetof(abi::Header, status) - 8},
         {ring.layout.totals, 256},
         {ring.layout.catalog, 256},
         {ring.layout.ticks, 160},
         {ring.layout.slots, 1016}});
    input.ConsumeData(ring.at<char>(start + input.ConsumeIntegralInRange<u64>(0, length)),
                      input.ConsumeIntegralInRange<std::size_t>(1, 8));
  }
  read_all(ring);
}

/// Bytes put into lines as gpulog writes them, through all that reads a log.
void fuzz_lines(FuzzedDataProvider& input) {
  const std::string start =
      R"({"time":"2027-01-02T03:04:05.000000006Z","level":"error","app":"a","rank":1,"labels":{"k":"v"},"session":"1","ring":2,"seq":)";
  std::string text;
  for (
      const char* end :
      {R"(1,"step":1,"kernel":"k","record":"r","fields":{"a":1.5,"b":"NaN"}})",
       R"(2,"step":2,"at":"f:1","function":"g<1>","check":"c","block":[1],"thread":[2],"message":"m\n","fields":{"v":[1,{"s":"\u0001"}]}})",
       R"(-1,"event":"lost","message":"m","fields":{"count":1,"reason":"ring_full"}})"})
    text += start + end + '\n';
  while (input.remaining_bytes() != 0) {
    const auto place = input.ConsumeIntegralInRange<std::size_t>(0, text.size());
    const auto length = input.ConsumeIntegralInRange<std::size_t>(0, 8);
    text.replace(place, length, input.ConsumeRandomLengthString(40));
  }
  LineParser parser;
  Digest digest{{}, std::make_shared<Allowance>(1 << 20)};
  Table table{{"*"}};
  for (const Line& line : parser.parse(text).lines) {
    digest.add_line(line);
    table.add(line, "log");
  }
  table.write({.with_time = true}, [](std::string_view) {});
  Verdict verdict;
  verdict.add(digest);
  if (std::ranges::count(verdict.text(""), '\n') > static_cast<long>(Verdict::kMostLines)) std::abort();
  boost::json::parse(boost::json::serialize(row_of(digest, true)));
  boost::json::parse(boost::json::serialize(detail_of(digest)));
  boost::json::parse(plots_of(digest.fields(), ""));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input{data, size};
  const int target = input.ConsumeIntegralInRange(0, 5);
  if (target == 5) fuzz_lines(input);
  if (target == 0) fuzz_handshake(input);
  if (target == 1 || target == 2) fuzz_catalog(input, target == 2);
  if (target == 3 || target == 4) fuzz_ring(input, target == 3 ? abi::kEventSource : abi::kStepSource);
  return 0;
}
