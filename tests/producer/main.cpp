#include "scenario.hpp"

namespace {

std::map<std::string, void (*)(const Options&)>& scenarios() {
  static std::map<std::string, void (*)(const Options&)> all;
  return all;
}

}  // namespace

Options::Options(int count, char** words) {
  for (int i = 0; i < count; ++i) {
    const std::string word = words[i];
    values_[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
}

std::string Options::text(const std::string& name) const { return values_.contains(name) ? values_.at(name) : ""; }

u64 Options::number(const std::string& name, u64 otherwise) const {
  return text(name).empty() ? otherwise : std::stoull(text(name));
}

void Options::pause(const std::string& point) const {
  if (("," + text("pause") + ",").find("," + point + ",") == std::string::npos) return;
  report("paused", point);
  std::string line;
  std::getline(std::cin, line);
}

Scenario::Scenario(const char* name, void (*run)(const Options&)) noexcept { scenarios()[name] = run; }

void require(bool condition, const char* what) {
  if (condition) return;
  std::cerr << "test-producer: " << what << '\n';
  std::_Exit(3);
}

Ending ending_of(const Options& options) {
  const std::string name = options.text("ending");
  return name == "trap"          ? Ending::kTrap
         : name == "bad_address" ? Ending::kBadAddress
         : name == "hang"        ? Ending::kHang
                                 : Ending::kNone;
}

int main(int argc, char** argv) try {
  require(argc >= 2 && scenarios().contains(argv[1]), "name a scenario");
  scenarios().at(argv[1])(Options{argc - 2, argv + 2});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "test-producer: " << error.what() << '\n';
  return 4;
}
