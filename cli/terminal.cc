#include "cli/terminal.h"

#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "common/log.h"
#include "common/status.h"

namespace baton::cli {
namespace {

struct Character {
  int32_t code = -1;  // Negative for a malformed byte.
  size_t size = 1;
};

Character FirstCharacter(std::string_view text) {
  int32_t code = 0;
  const utf8proc_ssize_t size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                       static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? Character{code, static_cast<size_t>(size)} : Character{};
}

}  // namespace

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() ||
      std::fflush(stdout) != 0) {
    return DataLoss("cannot write to standard output: {}",
                    std::strerror(errno));
  }
  return absl::OkStatus();
}

void PrintError(const absl::Status& status) {
  std::fprintf(stderr, "baton: %s\n", OneLine(MessageOf(status)).c_str());
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    if (character.code < 0) return false;
    text.remove_prefix(character.size);
  }
  return true;
}

std::string TerminalSafe(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code, size] = FirstCharacter(text);
    if (code < 0) {
      result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    } else if (utf8proc_category(code) == UTF8PROC_CATEGORY_CC &&
               code != '\n' && code != '\t') {
      result += fmt::format("\\x{:02x}", code);
    } else {
      result += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return result;
}

std::string OneLine(std::string_view text) {
  return TerminalSafe(Printable(text));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::string_view kPrefixes = "KMGTPE";
  double value = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; value >= 1024; value /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", value, kPrefixes[prefix]);
}

std::string FormatSeconds(double seconds) {
  if (seconds < 1) return fmt::format("{:.0f} ms", 1e3 * seconds);
  if (seconds < 60) return fmt::format("{:.1f} s", seconds);
  const auto whole = static_cast<int64_t>(seconds);
  return fmt::format("{}m{:02}s", whole / 60, whole % 60);
}

std::string OrDash(const std::string& text) {
  return text.empty() ? "-" : text;
}

std::string_view FirstColumns(std::string_view line, int columns) {
  size_t end = 0;
  while (end < line.size()) {
    const auto [code, size] = FirstCharacter(line.substr(end));
    columns -= code < 0 ? 1 : utf8proc_charwidth(code);
    if (columns < 0) break;
    end += size;
  }
  return line.substr(0, end);
}

std::string FormatTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; !rows.empty() && column < rows[0].size(); ++column) {
    size_t start = 0;
    for (const std::string& line : lines) start = std::max(start, line.size());
    if (column > 0) start += 2;
    for (size_t row = 0; row < rows.size(); ++row) {
      lines[row].resize(start, ' ');
      lines[row] += OneLine(rows[row][column]);
    }
  }
  std::string table;
  for (const std::string& line : lines) {
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

}  // namespace baton::cli
