// Appends JSON text to a string. It builds no document, because a stream writes
// an object for every token.
#ifndef BATON_ROUTER_HTTP_JSON_WRITER_H_
#define BATON_ROUTER_HTTP_JSON_WRITER_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace baton::router {

// Writes one value. It places the commas; the caller balances the brackets.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& BeginObject() { return Open('{'); }
  JsonWriter& EndObject() { return Close('}'); }
  JsonWriter& BeginArray() { return Open('['); }
  JsonWriter& EndArray() { return Close(']'); }
  JsonWriter& Key(std::string_view key);

  // Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& String(std::string_view text);
  JsonWriter& StringOrNull(std::string_view text) {
    return text.empty() ? Null() : String(text);
  }
  JsonWriter& Int(int64_t value);
  // `value` is finite. It reads back exactly, and never as an integer.
  JsonWriter& Double(double value);
  JsonWriter& Bool(bool value) { return Raw(value ? "true" : "false"); }
  JsonWriter& Null() { return Raw("null"); }
  // `json` is the text of one valid value.
  JsonWriter& Raw(std::string_view json);

  template <typename Range>
  JsonWriter& Ints(const Range& values) {
    BeginArray();
    for (const auto value : values) Int(value);
    return EndArray();
  }

 private:
  JsonWriter& Open(char bracket);
  JsonWriter& Close(char bracket);

  std::string& out_;
  bool after_value_ = false;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_JSON_WRITER_H_
