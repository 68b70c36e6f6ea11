#include "producer/session/settings.hpp"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <sstream>

#include "gpulog/abi/catalog.hpp"
#include "gpulog/abi/format.hpp"
#include "os/quantity.hpp"
#include "reader/decode/level.hpp"
#include "sinks/output/notice.hpp"
#include "transport/launcher.hpp"
#include "transport/socket.hpp"

namespace gpulog {
namespace {

constexpr const char* kRingSizes = "a power of two from 256KiB to 1GiB";

std::string trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos
             ? ""
             : std::string{text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first)};
}

bool is_any_of(const std::string& text, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&text](const char* word) { return strcasecmp(text.c_str(), word) == 0; });
}

u64 number_in(const std::string& text) {
  u64 number = 0;
  return std::from_chars(text.data(), text.data() + text.size(), number).ptr == text.data() + text.size() ? number : 0;
}

/// Gives a variable's value, if it has one, to `accept`, which says whether it is valid.
void read_variable(const char* name, const char* expected, const auto& accept) {
  const std::string value = trimmed(environment(name));
  if (!value.empty() && !accept(value)) notice(fmt::format("ignoring {}=\"{}\": expected {}", name, value, expected));
}

bool set_ring_bytes(Settings& settings, u64 bytes) {
  if (!std::has_single_bit(bytes) || bytes < u64{abi::kMinEventSlots} * abi::kSlotBytes ||
      bytes > u64{abi::kMaxSlots} * abi::kSlotBytes)
    return false;
  settings.gpu_slots = settings.host_slots = static_cast<u32>(bytes / abi::kSlotBytes);
  return true;
}

bool set_on_full(Settings& settings, int on_full) {
  if (on_full < GPULOG_ON_FULL_PATIENT || on_full > GPULOG_ON_FULL_DROP) return false;
  settings.on_full = on_full == GPULOG_ON_FULL_WAIT   ? OnFullRing::kWait
                     : on_full == GPULOG_ON_FULL_DROP ? OnFullRing::kDrop
                                                      : OnFullRing::kPatient;
  return true;
}

void add_label(Labels& labels, const std::string& name, const std::string& value) {
  constexpr std::size_t kRoomForDevice = 512;
  std::size_t bytes = name.size() + value.size() + 2;
  for (const auto& [other, text] : labels) bytes += other.size() + text.size() + 2;
  const char* problem = label_name_problem(name);
  if (name == "gpu") problem = "gpulog sets that label itself";
  if (value.empty() || value.size() > abi::kMaxNameBytes)
    problem = "expected name=value, with a value of up to 256 bytes";
  if (labels.size() + 2 > kMaxLabels || bytes + kRoomForDevice > abi::kLabelBytes)
    problem = "there are too many labels";
  if (problem != nullptr) return notice(fmt::format("ignoring the label \"{}\": {}", name, problem));
  labels[name] = value;
}

/// A space or a semicolon ends a value as a comma does, if another `name=` follows it.
std::string with_commas(std::string list) {
  for (std::size_t equals = 0; (equals = list.find('=', equals + 1)) != std::string::npos;) {
    std::size_t name = equals;
    while (name != 0 && (abi::is_letter(list[name - 1]) || abi::is_digit(list[name - 1]))) --name;
    if (name != 0 && name != equals && abi::is_one_of(list[name - 1], " \t\n;")) list[name - 1] = ',';
  }
  return list;
}

void read_labels(Labels& labels) {
  for (const auto& [name, value] : labels_from_launcher()) add_label(labels, name, value);
  std::istringstream list{with_commas(environment("GPULOG_LABELS"))};
  for (std::string item; std::getline(list, item, ',');) {
    const std::size_t equals = std::min(item.find('='), item.size());
    if (!trimmed(item).empty())
      add_label(labels, trimmed(item.substr(0, equals)), trimmed(item.substr(std::min(equals + 1, item.size()))));
  }
  if (const std::string app = trimmed(environment("GPULOG_APP")); !app.empty()) add_label(labels, "app", app);
}

bool is_switched_on(const char* name) {
  bool is_on = false;
  read_variable(name, "1 or 0", [&](const std::string& value) {
    is_on = is_any_of(value, {"1", "true", "yes", "on"});
    return is_on || is_any_of(value, {"0", "false", "no", "off"});
  });
  return is_on;
}

}  // namespace

bool Settings::is_disabled() { return is_switched_on("GPULOG_DISABLE"); }

Settings Settings::read(const char* app, const gpulog_session_options& options) {
  Settings settings;
  settings.separate = options.separate != 0;
  settings.host_only = options.host_only != 0 || settings.separate;
  if (options.gpu > 0) settings.gpu = options.gpu - 1;
  settings.collect = options.collect != 0;
  const std::string name = app == nullptr || *app == 0 ? program_invocation_short_name : app;
  if (name.size() > abi::kMaxNameBytes)
    throw std::invalid_argument{
        fmt::format("the app's name has {} bytes, expected at most {}", name.size(), abi::kMaxNameBytes)};
  if (!set_on_full(settings, options.on_full))
    throw std::invalid_argument{fmt::format("on_full is {}, expected 0 to 2", options.on_full)};
  if (options.ring_bytes != 0 && !set_ring_bytes(settings, options.ring_bytes))
    throw std::invalid_argument{fmt::format("ring_bytes is {}, expected {}", options.ring_bytes, kRingSizes)};
  settings.labels["app"] = name.empty() ? "unnamed" : name;

  settings.disabled = is_disabled();
  if (settings.disabled) return settings;
  settings.traces_always = is_switched_on("GPULOG_TRACE");
  read_variable("GPULOG_LEVEL", kLevelChoices, [&](const std::string& value) {
    settings.level = parse_level(value).value_or(settings.level);
    return parse_level(value).has_value();
  });
  read_variable("GPULOG_ON_FULL", "wait or drop", [&](const std::string& value) {
    return set_on_full(settings, is_any_of(value, {"wait"})   ? GPULOG_ON_FULL_WAIT
                                 : is_any_of(value, {"drop"}) ? GPULOG_ON_FULL_DROP
                                                              : -1);
  });
  read_variable("GPULOG_RING_BYTES", kRingSizes, [&](const std::string& value) {
    return set_ring_bytes(settings, static_cast<u64>(bytes_in(value).value_or(0)));
  });
  read_variable("GPULOG_LINE_EVERY", "a whole number from 1", [&](const std::string& value) {
    settings.line_every = static_cast<u32>(std::min<u64>(number_in(value), ~0U));
    return settings.line_every != 0;
  });
  read_labels(settings.labels);
  return settings;
}

}  // namespace gpulog
