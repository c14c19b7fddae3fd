// Text for people: tables, sizes, and text that is safe to show.
#ifndef BATON_CLI_TERMINAL_H_
#define BATON_CLI_TERMINAL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace baton::cli {

// Writes to standard output and flushes. Fails on a full disk or closed pipe.
absl::Status Print(std::string_view text);

// Writes the message to standard error, as one line.
void PrintError(const absl::Status& status);

bool IsUtf8(std::string_view text);

// `text` with malformed bytes and control characters escaped, except for line
// feeds and tabs, so that it cannot steer a terminal.
std::string TerminalSafe(std::string_view text);

// The same, with line feeds and tabs escaped too.
std::string OneLine(std::string_view text);

// Such as "512 B" or "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// Such as "12 ms", "3.4 s" or "5m07s".
std::string FormatSeconds(double seconds);

// For a table's cell: `text`, or "-" if it is empty.
std::string OrDash(const std::string& text);

// As much of a line as fits in so many of a terminal's columns.
std::string_view FirstColumns(std::string_view line, int columns);

// Aligns rows of equal length in columns, one row on each line.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

}  // namespace baton::cli

#endif  // BATON_CLI_TERMINAL_H_
