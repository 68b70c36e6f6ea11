#include "saved/json_object.hpp"

#include <boost/json/basic_parser_impl.hpp>
#include <limits>

#include "os/quantity.hpp"
#include "reader/decode/level.hpp"
#include "saved/times.hpp"

namespace gpulog {
namespace {

namespace json = boost::json;
using Type = LineField::Type;
using Text = json::string_view;
using Error = json::error_code;

constexpr std::array<std::pair<std::string_view, std::string_view LineSource::*>, 5> kSourceKeys{
    {{"kernel", &LineSource::kernel},
     {"record", &LineSource::record},
     {"at", &LineSource::at},
     {"function", &LineSource::function},
     {"event", &LineSource::event}}};

constexpr std::array<std::pair<std::string_view, std::string_view Identity::*>, 9> kIdentityKeys{
    {{"host", &Identity::host},
     {"user", &Identity::user},
     {"app", &Identity::app},
     {"pid", &Identity::pid},
     {"gpu", &Identity::gpu},
     {"rank", &Identity::rank},
     {"run", &Identity::run},
     {"session", &Identity::session},
     {"ring", &Identity::ring}}};

std::optional<double> non_finite_named(std::string_view text) {
  using Limits = std::numeric_limits<double>;
  if (text == "NaN") return Limits::quiet_NaN();
  if (text == "Infinity") return Limits::infinity();
  return text == "-Infinity" ? std::optional{-Limits::infinity()} : std::nullopt;
}

/// For boost::json::basic_parser. Depth 1 is within the line, 2 within one of its members, and more within a field.
class Handler {
 public:
  static constexpr std::size_t max_object_size = ~0ULL, max_array_size = ~0ULL, max_key_size = ~0ULL,
                               max_string_size = ~0ULL;

  void begin(std::string_view input, const ObjectReader::Target& target) {
    input_ = input;
    target_ = &target;
    depth_ = 0;
    key_ = {};
    parts_.clear();
    has_content = false;
  }

  static bool on_document_begin(Error&) { return true; }
  static bool on_document_end(Error&) { return true; }
  static bool on_comment_part(Text, Error&) { return true; }
  static bool on_comment(Text, Error&) { return true; }

  bool on_object_begin(Error&) { return open('{'); }
  bool on_array_begin(Error&) { return open('['); }
  bool on_object_end(std::size_t, Error&) { return close('}'); }
  bool on_array_end(std::size_t, Error&) { return close(']'); }

  bool on_key_part(Text part, std::size_t, Error&) { return add_part(part); }
  bool on_string_part(Text part, std::size_t, Error&) { return add_part(part); }
  bool on_number_part(Text part, Error&) { return add_part(part); }

  bool on_key(Text last, std::size_t, Error&) {
    if (depth_ > 2) return add_nested("\"", last, "\":");
    (depth_ == 1 ? key_ : inner_key_) = whole(last);
    return true;
  }
  bool on_string(Text last, std::size_t, Error&) {
    return depth_ > 2 ? add_nested("\"", last, "\"") : take(last, Type::kText, 0);
  }
  bool on_int64(std::int64_t n, Text last, Error&) { return take(last, Type::kInteger, static_cast<double>(n)); }
  bool on_uint64(std::uint64_t n, Text last, Error&) { return take(last, Type::kInteger, static_cast<double>(n)); }
  bool on_double(double n, Text last, Error&) { return take(last, Type::kReal, n); }
  bool on_bool(bool value, Error&) { return take(value ? "true" : "false", Type::kBool, value ? 1 : 0); }
  bool on_null(Error&) { return take("null", Type::kNull, 0); }

  bool has_content = false;

 private:
  bool add_part(std::string_view part) {
    parts_ += part;
    return true;
  }

  /// A view that lasts, of the parts so far and the `last`.
  std::string_view whole(std::string_view last) {
    if (parts_.empty() && std::less_equal{}(input_.data(), last.data()) &&
        std::less{}(last.data(), input_.data() + input_.size())) [[likely]]
      return last;
    const std::size_t start = target_->text.size();
    target_->text.append(parts_);
    target_->text.append(last);
    parts_.clear();
    return target_->text.view().substr(start);
  }

  bool add_nested(std::string_view before, std::string_view last, std::string_view after) {
    Buffer& text = target_->text;
    if (text.size() != nested_start_ && !abi::is_one_of(text.view().back(), "[{:")) text.append(',');
    text.append(before);
    append_escaped(text, parts_.append(last), Escaping::kJson);
    text.append(after);
    parts_.clear();
    return true;
  }

  bool open(char bracket) {
    if (++depth_ == 2) {
      inner_key_ = {};
      index_ = 0;
      in_fields_ = bracket == '{' && key_ == "fields";
      has_content = has_content || in_fields_;
    }
    if (depth_ == 3) nested_start_ = target_->text.size();
    return depth_ < 3 || add_nested({&bracket, 1}, "", "");
  }

  bool close(char bracket) {
    if (depth_ >= 3) target_->text.append(bracket);
    if (--depth_ == 2) take_inner(target_->text.view().substr(nested_start_), Type::kNested, 0);
    return true;
  }

  bool take(std::string_view last, Type type, double number) {
    if (depth_ > 2) return add_nested("", last, "");
    const std::string_view text = whole(last);
    if (depth_ == 2) take_inner(text, type, number);
    // Some shippers hold every number as a double.
    if (depth_ == 1 && type != Type::kNull)
      take_member(type == Type::kReal && text.ends_with(".0") ? text.substr(0, text.size() - 2) : text);
    return true;
  }

  void take_inner(std::string_view text, Type type, double number) {
    Place& place = target_->line.place;
    if (in_fields_) {
      const auto special = type == Type::kText ? non_finite_named(text) : std::nullopt;
      target_->fields.push_back({inner_key_, text, special ? Type::kReal : type, special.value_or(number)});
    } else if (key_ == "labels") {
      target_->who.labels.emplace_back(inner_key_, text);
    } else if ((key_ == "block" || key_ == "thread") && index_ < 3) {
      (key_ == "block" ? place.block : place.thread).at(index_) = whole_number_in<u32>(text).value_or(0);
      place.dimensions = ++index_;
    }
  }

  void take_member(std::string_view text) {
    Line& line = target_->line;
    for (const auto& [key, member] : kSourceKeys) {
      if (key_ == key) return void(line.source.*member = text);
    }
    if (key_ == "message") {
      line.message = text;
      has_content = true;
    } else if (key_ == "check") {
      line.check = text;
    } else if (key_ == "step") {
      line.step = whole_number_in<u64>(text).value_or(abi::kNoStep);
    } else if (key_ == "seq") {
      line.seq = whole_number_in<i64>(text).value_or(-1);
    } else if (key_ == "time") {
      line.time_ns = parse_time(std::string{text});
    } else if (key_ == "level") {
      target_->who.level = std::min(parse_level(std::string{text}).value_or(Level::kInfo), Level::kError);
    } else if (key_ != "tid") {
      for (const auto& [key, member] : kIdentityKeys) {
        if (key_ == key) target_->who.*member = text;
      }
    }
  }

  std::string_view input_;
  const ObjectReader::Target* target_ = nullptr;
  u32 depth_ = 0;
  std::string_view key_;
  std::string_view inner_key_;
  u32 index_ = 0;
  bool in_fields_ = false;
  std::size_t nested_start_ = 0;
  std::string parts_;  ///< Of a string with escapes.
};

}  // namespace

struct ObjectReader::Parser : json::basic_parser<Handler> {
  Parser() : basic_parser{json::parse_options{}} {}
};

ObjectReader::ObjectReader() : parser_{std::make_unique<Parser>()} {}
ObjectReader::~ObjectReader() = default;

ObjectReader::Result ObjectReader::read(std::string_view json, const Target& target) {
  (*parser_).reset();
  parser_->handler().begin(json, target);
  Error error;
  if (parser_->write_some(false, json.data(), json.size(), error) != json.size() || error) return Result::kInvalid;
  return parser_->handler().has_content ? Result::kWithContent : Result::kNoContent;
}

}  // namespace gpulog
