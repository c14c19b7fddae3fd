#include "router/http/json_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "text/unicode.h"

namespace baton::router {
namespace {

bool IsPlain(unsigned char byte) {
  return byte >= 0x20 && byte < 0x80 && byte != '"' && byte != '\\';
}

// Appends the start of `text`, and returns how many bytes that was.
size_t AppendEscaped(std::string_view text, std::string& out) {
  const auto byte = static_cast<unsigned char>(text[0]);
  if (IsPlain(byte)) {
    const size_t size = std::ranges::find_if_not(text, IsPlain) - text.begin();
    out += text.substr(0, size);
    return size;
  }
  if (byte >= 0x80) {
    const text::Utf8Prefix prefix = text::ScanUtf8(text);
    out += prefix.kind == text::Utf8Prefix::Kind::kCharacter
               ? text.substr(0, prefix.size)
               : text::kReplacementCharacter;
    return prefix.size;
  }
  constexpr std::string_view kNamed = "\"\\\n\r\t";
  constexpr std::string_view kNames = "\"\\nrt";
  out += '\\';
  if (const size_t at = kNamed.find(text[0]); at != std::string_view::npos) {
    out += kNames[at];
  } else {
    out += fmt::format("u{:04x}", byte);
  }
  return 1;
}

}  // namespace

JsonWriter& JsonWriter::Key(std::string_view key) {
  String(key);
  out_ += ':';
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::String(std::string_view text) {
  Open('"');
  while (!text.empty()) text.remove_prefix(AppendEscaped(text, out_));
  return Close('"');
}

JsonWriter& JsonWriter::Int(int64_t value) {
  const fmt::format_int digits(value);
  return Raw({digits.data(), digits.size()});
}

JsonWriter& JsonWriter::Double(double value) {
  std::string digits = fmt::format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return Raw(digits);
}

JsonWriter& JsonWriter::Raw(std::string_view json) {
  if (after_value_) out_ += ',';
  out_ += json;
  after_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::Open(char bracket) {
  if (after_value_) out_ += ',';
  out_ += bracket;
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::Close(char bracket) {
  out_ += bracket;
  after_value_ = true;
  return *this;
}

}  // namespace baton::router
