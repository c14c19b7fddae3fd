// Reading files. Every error names the file.
#ifndef BATON_COMMON_FILES_H_
#define BATON_COMMON_FILES_H_

#include <string>

#include "absl/status/statusor.h"

namespace baton {

// True for a dangling link too, so that it is reported rather than skipped.
bool FileExists(const std::string& path);

// The file's contents, less a UTF-8 byte-order mark.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// The path of tokenizer.json, or of tiktoken.model if there is only that.
std::string TokenizerFile(const std::string& model_dir);

// Identifies the tokenizer in `model_dir`, for routers to compare with their
// workers'. Empty if there is none.
absl::StatusOr<std::string> TokenizerFingerprint(const std::string& model_dir);

}  // namespace baton

#endif  // BATON_COMMON_FILES_H_
