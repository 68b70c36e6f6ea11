#include "digest/digest.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "digest/verdict.hpp"
#include "saved/line_parser.hpp"

namespace gpulog {
namespace {

RC_GTEST_PROP(History, KeepsASpikeADipAndTheFirstNaNHoweverFarItIsThinned, ()) {
  const int count = *rc::gen::inRange(3, 20'000);
  const auto places = *rc::gen::unique<std::vector<int>>(3, rc::gen::resize(100, rc::gen::inRange(0, count)));
  const std::map<int, double> unusual{{places[0], 5000}, {places[1], -3}, {places[2], HUGE_VAL}};
  History history;
  for (int x = 0; x < count; ++x)
    history.add({static_cast<double>(x), unusual.contains(x) ? unusual.at(x) : 1 + x % 7 * 0.01},
                [](std::size_t) { return false; });

  const std::vector<History::Point> points = history.points();
  RC_ASSERT(points.size() <= 2 * History::kFirstBuckets + 3);
  RC_ASSERT(points.front().x == 0 && points.back().x == count - 1);
  for (const auto& odd : unusual)
    RC_ASSERT(std::ranges::any_of(points, [&odd](auto each) { return each.x == odd.first && each.y == odd.second; }));
}

TEST(Digest, AModelsFiguresLeaveRoomForWhatTheProgramLogsAndAllIsGivenBack) {
  const auto allowance = std::make_shared<Allowance>(1 << 20);
  {
    Digest digest{{}, allowance};
    int figures = 0;
    while (digest.field_of("gradient", std::to_string(figures), RecordKind::kModelFigures, "min") != nullptr) ++figures;
    Digest::Field* loss = digest.field_of("python", "log", RecordKind::kLogged, "loss");
    ASSERT_NE(loss, nullptr);
    for (u64 step = 1; step <= 100'000; ++step) digest.add(*loss, static_cast<double>(step), {step});
    EXPECT_TRUE(digest.lacks_fields());
    EXPECT_GT(loss->history.points().size(), 1000U);
    EXPECT_LT(allowance->used_share(), 1);
    digest.keep_first_fields();
    ASSERT_EQ(digest.fields().size(), 1U);
    EXPECT_EQ(digest.find(digest.fields().front().id)->history.last().y, 100'000);
    EXPECT_LT(allowance->used_share(), 0.05);
  }
  EXPECT_EQ(allowance->used_share(), 0);
}

TEST(Digest, AWideRunLeavesTheNextRoomForItsFirstFields) {
  const auto allowance = std::make_shared<Allowance>(4 << 20);
  std::deque<Digest> runs;
  for (const int width : {1000, 1}) {
    Digest& run = runs.emplace_back(Digest::About{}, allowance);
    for (u64 step = 1; step <= 300; ++step) {
      for (int i = 0; i < width; ++i)
        run.add(*run.field_of("k", "r", RecordKind::kLogged, std::to_string(i)), 1, {step});
    }
    EXPECT_EQ(run.fields().front().history.points().size(), 300U);
  }
}

TEST(Digest, ARecordThatCountsNaNsItselfIsStillChecked) {
  Digest digest{{}, std::make_shared<Allowance>(1 << 20)};
  LineParser parser;
  digest.add_line(
      parser
          .parse(
              R"({"level":"info","step":3,"kernel":"k","record":"r","fields":{"nan":0,"inf":0,"lr":1,"loss":"NaN"}})")
          .lines.at(0));
  EXPECT_EQ(digest.findings().at(0).sentence(false), "step 3: first NaN in k/r loss");
}

TEST(Digest, ASlowStepHasItsRateUntilStepsStop) {
  constexpr i64 kStepNs = 3'000'000'000;
  for (const auto& [silence, rate] : {std::pair{kStepNs - 1, 1.0 / 3}, {10 * kStepNs, 0.0}}) {
    Digest digest{{}, std::make_shared<Allowance>(1 << 20)};
    const i64 last = unix_time_ns() - silence;
    for (i64 step = 1; step <= 5; ++step) digest.note_step({static_cast<u64>(step), last - (5 - step) * kStepNs});
    EXPECT_NEAR(digest.steps_per_second(), rate, 1e-6);
  }
}

TEST(Verdict, StaysWithinItsLinesWhenEverythingGoesWrongEverywhere) {
  Verdict verdict;
  for (int app = 0; app < 5; ++app) {
    Digest digest{{.labels = {{"app", std::to_string(app)}}}, std::make_shared<Allowance>(1 << 20)};
    std::string text;
    const auto add = [&text](const std::string& rest) { text += R"({"level":"error","step":3,)" + rest + "}\n"; };
    for (const char* event : {"gpu_fault", "producer_died", "producer_stopped", "stalled", "diverted"})
      add(fmt::format(R"("event":"{}","message":"m")", event));
    for (const LossReason& reason : kLossReasons)
      add(fmt::format(R"("event":"lost","message":"m","fields":{{"count":1,"reason":"{}"}})", reason.name));
    for (int i = 0; i < 50; ++i) {
      add(fmt::format(R"("at":"f:{}","check":"c","message":"a\n    [1]")", i));
      add(fmt::format(R"("kernel":"k","record":"r","fields":{{"{}":"NaN"}})", i));
    }
    add(R"("at":"watch:0","message":"m")");
    add(R"("at":"f:0","message":"m")");
    LineParser parser;
    for (const Line& line : parser.parse(text).lines) digest.add_line(line);
    EXPECT_EQ(digest.troubles().failed_checks(), 50U);
    verdict.add(digest);
  }
  const std::string text = verdict.text("a hint");
  EXPECT_EQ(std::ranges::count(text, '\n'), Verdict::kMostLines) << text;
  EXPECT_NE(text.find("k/r 0"), std::string::npos) << text;
}

}  // namespace
}  // namespace gpulog
