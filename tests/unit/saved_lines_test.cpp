// The short cut through gpulog's own lines, against the whole parser.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "logs/log_names.hpp"
#include "saved/line_parser.hpp"
#include "saved/times.hpp"

namespace gpulog {
namespace {

template <class T>
T one_of(std::vector<T> choices) {
  return *rc::gen::elementOf(std::move(choices));
}

std::string any_line() {
  using Texts = std::vector<std::string>;
  return fmt::format(
      R"({{"time":"2027-01-02T03:04:0{}.000000000Z","level":"{}","app":"{}"{},"session":"1","ring":1,"seq":{}{},{}}})",
      one_of<int>({1, 2, 3}), one_of(Texts{"info", "error"}), one_of(Texts{"a", R"(b,\"seq\":1)"}),
      one_of(Texts{"", R"(,"rank":1)", R"(,"labels":{"x":"y","seq":"z"})"}), one_of<int>({-1, 5}),
      one_of(Texts{"", R"(,"step":1)", R"(,"step":20)"}),
      one_of(Texts{R"("kernel":"adam","record":"r","fields":{"step":1.0,"loss":"NaN"})",
                   R"("at":"a.cu:1","function":"f<1>","block":[3,1],"thread":[0,0],"message":"a \"b\" é")",
                   R"("at":"a.cu:2","function":"adam","tid":3,"message":"loss=NaN","fields":{"v":[[1],[2,"\n"]]})",
                   R"("event":"lost","message":"gone")"}));
}

std::vector<std::string> described(const LineFilter& filter, const std::string& text) {
  LineParser parser{filter};
  const LineParser::Result& result = parser.parse(text);
  RC_ASSERT(result.bad_numbers.empty());
  std::vector<std::string> all;
  for (const Line& line : result.lines) {
    Buffer body;
    line.source.append_to(body);
    append_coordinates(body, line.place);
    line.append_body(body);
    for (const LineField& field : line.fields) body.append(field.text);
    all.push_back(fmt::format("{} {} {} {} {} {} {}", line.time_ns.value(), name_of(line.level()), line.who->app,
                              line.who->rank, line.seq, line.step, body.view()));
  }
  return all;
}

RC_GTEST_PROP(LineParser, ALineReadsAndFiltersTheSameWhetherOrNotItTakesTheShortCut, ()) {
  std::string own;
  std::string respaced;
  for (int i = 0; i < 40; ++i) {
    const std::string line = any_line();
    own += line + '\n';
    respaced += "{ " + line.substr(1) + "\r\n";
  }
  RC_ASSERT(described({}, own).size() == 40U);
  const auto time = parse_time("2027-01-02T03:04:02Z");
  for (const LineFilter& filter : std::vector<LineFilter>{{},
                                                          {.app = "b*"},
                                                          {.rank = "1"},
                                                          {.level = Level::kWarn},
                                                          {.since_ns = time},
                                                          {.until_ns = time},
                                                          {.steps = parse_steps("1-5")},
                                                          {.kernel = "a[cd]am"},
                                                          {.kernel = "f<*"},
                                                          {.block = parse_block("3/1")},
                                                          {.text = "step=1 loss=NaN"},
                                                          {.text = "\"b\" é"},
                                                          {.text = "loss=N"}})
    RC_ASSERT(described(filter, own) == described(filter, respaced));
}

TEST(LineParser, NumbersTheLinesThatAreNotGpulogs) {
  LineParser parser;
  const auto& result = parser.parse(
      "[]\n\n{\"level\":\"info\"}\n{\"level\":\"info\",\"message\":\"\"} x\n{\"level\":\"info\",\"fields\":{}}");
  EXPECT_EQ(result.bad_numbers, (std::vector<u64>{1, 3, 4}));
  EXPECT_EQ(result.lines.size(), 1U);
}

TEST(Times, AnOffsetCountsAndOneThatIsNotUnderstoodGivesNoTime) {
  const i64 expected = 1'798'859'045'500'000'000;
  for (const char* text :
       {"2027-01-02T03:04:05.5Z", "2027-01-02t03:04:05,5z", "2027-01-02 04:34:05.500+01:30",
        "2027-01-01T22:04:05.500000000123-0500", "2027-01-02 05:04:05.5 +02", "2027-01-02 03:04:05.5"})
    EXPECT_EQ(parse_time(text), expected) << text;
  for (const char* text : {"", "2027-01-02T03:04:05 CET", "2027-02-30", "9999-01-01", "1798859045"})
    EXPECT_EQ(parse_time(text), std::nullopt) << text;
  EXPECT_EQ(parse_typed_time("1.5 min", expected), expected - 90'000'000'000);
  EXPECT_EQ(parse_typed_time("03:04:05.5Z", expected), expected);
}

TEST(LogNames, GiveTheLogTheAgeAndWhoseCompanionItIs) {
  const auto parts = [](const char* name) {
    const LogName each = parse_log_name(name);
    return fmt::format("{} {} {}", each.log, each.age, each.companion_of);
  };
  EXPECT_EQ(parts("a.b/alice.12.jsonl.zst"), "a.b/alice.jsonl 12 ");
  EXPECT_EQ(parts("alice.warnings.1.jsonl"), "alice.warnings.jsonl 1 alice.jsonl");
  EXPECT_EQ(parts("log.3"), "log 3 ");
  EXPECT_EQ(parts("rank.0.jsonl"), "rank.0.jsonl 0 ");
}

}  // namespace
}  // namespace gpulog
