#include "config/table_reader.hpp"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "os/quantity.hpp"
#include "reader/decode/utf8.hpp"

namespace gpulog {
namespace {

/// A number or a string, as text.
std::string text_of(const toml::node& node) {
  return node.is_string() ? node.as_string()->get() : fmt::format("{}", node.value<double>().value_or(-1));
}

}  // namespace

u64 parse_bytes(const std::string& text) {
  const auto bytes = bytes_in(text);
  if (!bytes) throw std::runtime_error{R"(a size such as "100MB" or "1GiB")"};
  return static_cast<u64>(std::ceil(*bytes));
}

std::string place_of(const toml::source_region& source) {
  return fmt::format("{}:{}", source.path ? *source.path : "", source.begin.line);
}

const toml::node* TableReader::find(const char* key) {
  known_.emplace_back(key);
  return table_->get(key);
}

void TableReader::refuse(const char* key, std::string_view expected) const {
  const toml::node* node = table_->get(key);
  std::ostringstream value;
  if (node == nullptr) {
    value << "missing";
  } else if (node->is_table() || node->is_array_of_tables()) {
    value << (node->is_table() ? "a table" : "a list of tables");
  } else {
    value << toml::node_view<const toml::node>{node};
  }
  throw std::runtime_error{fmt::format("{}: {}{} is {}, expected {}",
                                       place_of(node != nullptr ? node->source() : table_->source()), prefix_, key,
                                       escaped(value.str().substr(0, 200), Escaping::kTerminal), expected)};
}

void TableReader::check(const char* key, const std::function<void()>& parse) const {
  try {
    parse();
  } catch (const std::runtime_error& expected) {
    refuse(key, expected.what());
  }
}

void TableReader::finish() const {
  for (const auto& [key, node] : *table_) {
    if (std::ranges::find(known_, key.str()) != known_.end()) continue;
    throw std::runtime_error{fmt::format("{}: unknown key {}{}, expected one of: {}", place_of(key.source()), prefix_,
                                         escaped(key.str(), Escaping::kTerminal), fmt::join(known_, ", "))};
  }
}

void TableReader::get(const char* key, std::string& target) {
  const toml::node* node = find(key);
  if (node == nullptr) return;
  if (!node->is_string() || node->as_string()->get().find('\0') != std::string::npos) refuse(key, "text in quotes");
  target = node->as_string()->get();
}

void TableReader::get(const char* key, bool& target) {
  const toml::node* node = find(key);
  if (node == nullptr) return;
  if (!node->is_boolean()) refuse(key, "true or false");
  target = node->as_boolean()->get();
}

void TableReader::get(const char* key, u64& target, u64 lowest, u64 highest) {
  const toml::node* node = find(key);
  if (node == nullptr) return;
  const i64 number = node->is_integer() ? node->as_integer()->get() : -1;
  if (std::cmp_less(number, lowest) || std::cmp_greater(number, highest))
    refuse(key, fmt::format("a whole number from {} to {}", lowest, highest));
  target = static_cast<u64>(number);
}

void TableReader::get(const char* key, std::vector<std::string>& target) {
  const toml::node* node = find(key);
  if (node == nullptr) return;
  if (!node->is_array() || !std::ranges::all_of(*node->as_array(), &toml::node::is_string))
    refuse(key, "a list of names in quotes");
  target.clear();
  for (const toml::node& item : *node->as_array()) target.push_back(item.as_string()->get());
}

void TableReader::get(const char* key, std::vector<double>& target) {
  const toml::node* node = find(key);
  if (node == nullptr) return;
  if (!node->is_array()) refuse(key, "a list of numbers");
  for (const toml::node& item : *node->as_array()) {
    target.push_back(item.value<double>().value_or(NAN));
    if (!std::isfinite(target.back())) refuse(key, "a list of finite numbers");
  }
}

void TableReader::get(const char* key, std::chrono::milliseconds& target, std::chrono::milliseconds lowest) {
  const toml::node* node = find(key);
  if (node == nullptr) return;
  target = std::chrono::milliseconds{std::llround(milliseconds_in(text_of(*node)).value_or(-1))};
  if (target < lowest || target > std::chrono::hours{24 * 365})
    refuse(key, fmt::format(R"(a duration from {}ms to a year, such as "30s" or "5m")", lowest.count()));
}

void TableReader::get_bytes(const char* key, u64& target) {
  const toml::node* node = find(key);
  if (node != nullptr) check(key, [&] { target = parse_bytes(text_of(*node)); });
}

TableReader TableReader::table(const char* key) {
  static const toml::table kEmpty;
  const toml::node* node = find(key);
  if (node != nullptr && !node->is_table()) refuse(key, fmt::format("a [{}{}] section", prefix_, key));
  return {node != nullptr ? *node->as_table() : kEmpty, prefix_ + key + '.'};
}

std::vector<TableReader> TableReader::tables(const char* key) {
  std::vector<TableReader> readers;
  const toml::node* node = find(key);
  if (node == nullptr) return readers;
  if (!node->is_array_of_tables()) refuse(key, fmt::format("[[{}{}]] sections", prefix_, key));
  for (const toml::node& item : *node->as_array()) readers.emplace_back(*item.as_table(), prefix_ + key + '.');
  return readers;
}

}  // namespace gpulog
