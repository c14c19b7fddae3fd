#include <filesystem>
#include <fstream>
#include <utility>

#include "common/status.h"
#include "tests/fuzz/fuzz.h"
#include "text/unicode.h"

namespace baton::fuzz {
namespace {

constexpr std::string_view kValues[] = {
    "0",     "1",          "-1",         "255",
    "65536", "2147483648", "4294967296", "9223372036854775807",
    "1e308", "0.5",        "null",       "18446744073709551615",
    "true",  "false",      "[]",         "-9223372036854775808",
    "{}",    "\"\"",       "\" \"",      "\"\\u0000\"",
    "[[]]",  "\"é猫🙂\"",  "\"a\"",      "\"\\ud800\""};

struct Range {
  size_t begin;
  size_t size;
};

// Every key and value in JSON text, containers included.
std::vector<Range> FindValues(std::string_view json) {
  std::vector<Range> values;
  std::vector<size_t> open;
  for (size_t at = 0; at < json.size(); ++at) {
    const size_t begin = at;
    if (json[at] == '"') {
      while (++at < json.size() && json[at] != '"') at += json[at] == '\\';
      values.push_back({begin, at + 1 - begin});
    } else if (json[at] == '{' || json[at] == '[') {
      open.push_back(at);
    } else if ((json[at] == '}' || json[at] == ']') && !open.empty()) {
      values.push_back({open.back(), at + 1 - open.back()});
      open.pop_back();
    } else if (std::string_view(",: \n").find(json[at]) == json.npos) {
      at = std::min(json.find_first_of(",]} \n", at + 1), json.size()) - 1;
      values.push_back({begin, at + 1 - begin});
    }
  }
  return values;
}

}  // namespace

std::string Round::Mutate(std::string text,
                          std::span<const std::string> donors) {
  do {
    const size_t at = Below(text.size() + 1);
    const size_t size = Below(OneIn(4) ? 40 : 6);
    const size_t kind = Below(16);
    if (kind < 2) {
      text.replace(at, 1, 1, static_cast<char>(Below(256)));
    } else if (kind < 5) {
      text.erase(at, size);
    } else if (kind < 7) {
      const std::string run = text.substr(at, size);
      for (size_t i = Below(OneIn(8) ? 400 : 3); i > 0; --i)
        text.insert(at, run);
    } else if (kind < 10) {
      text.replace(at, Below(3), Pick(kValues));
    } else if (kind < 15) {
      const std::string& donor = Pick(donors);
      const size_t from = Below(donor.size() + 1);
      text.replace(at, Below(4), donor.substr(from, size));
    } else {
      text.resize(at);
    }
  } while (OneIn(2));
  return text;
}

std::string Round::MutateJson(std::string text,
                              std::span<const std::string> donors) {
  do {
    const std::vector<Range> values = FindValues(text);
    const auto [begin, size] = Pick(values);
    const std::string old = text.substr(begin, size);
    std::string value(Pick(kValues));
    const size_t kind = Below(4);
    if (kind == 0) {
      const std::string& donor = Pick(donors);
      const std::vector<Range> offered = FindValues(donor);
      const Range range = Pick(offered);
      value = donor.substr(range.begin, range.size);
    } else if (kind == 1 && old.size() > 1 && old[0] == '"') {
      value = '"' + Mutate(old.substr(1, old.size() - 2), donors) + '"';
    } else if (kind == 2 && old.size() > 2 && old.size() < 999 &&
               old[0] == '[') {
      const std::string items = old.substr(1, old.size() - 2);
      value = "[" + items;
      for (size_t i = Below(40); i > 0; --i) value += "," + items;
      value += "]";
    }
    text.replace(begin, size, value);
  } while (OneIn(3));
  return text;
}

std::string Round::Write(const std::string& name,
                         std::string_view content) const {
  const std::string path = folder_ + "/" + name;
  std::filesystem::remove(path);  // Truncating would wait for the disk.
  std::ofstream(path) << content;
  return path;
}

std::string ValidUtf8(std::string_view bytes) {
  std::string valid;
  for (size_t at; (at = text::FindInvalidUtf8(bytes)) != bytes.npos;) {
    valid += bytes.substr(0, at);
    bytes.remove_prefix(at + 1);
  }
  return valid.append(bytes);
}

bool Succeeded(const absl::Status& status) {
  BATON_CHECK(status.ok() || !MessageOf(status).empty());
  BATON_CHECK(ValidUtf8(MessageOf(status)) == MessageOf(status));
  return status.ok();
}

}  // namespace baton::fuzz
