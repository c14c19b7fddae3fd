#include "common/files.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "common/status.h"

namespace baton {

bool FileExists(const std::string& path) {
  struct stat info;
  return lstat(path.c_str(), &info) == 0;
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(
      std::fopen(path.c_str(), "rbe"), close);
  if (!file) return NotFound("cannot open {}: {}", path, std::strerror(errno));
  std::string text;
  char block[1 << 16];
  while (const size_t count = std::fread(block, 1, sizeof(block), file.get())) {
    text.append(block, count);
  }
  if (std::ferror(file.get()) != 0) {
    return DataLoss("cannot read {}: {}", path, std::strerror(errno));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

std::string TokenizerFile(const std::string& model_dir) {
  const std::string json = model_dir + "/tokenizer.json";
  const std::string ranks = model_dir + "/tiktoken.model";
  return !FileExists(json) && FileExists(ranks) ? ranks : json;
}

absl::StatusOr<std::string> TokenizerFingerprint(const std::string& model_dir) {
  const std::string path = TokenizerFile(model_dir);
  if (!FileExists(path)) return std::string();
  BATON_ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  // That is where the added tokens of tiktoken.model are.
  if (const std::string config = model_dir + "/tokenizer_config.json";
      !path.ends_with(".json") && FileExists(config)) {
    BATON_ASSIGN_OR_RETURN(const std::string added, ReadTextFile(config));
    text += added;
  }
  // A raw carriage return in either is white space: CRLF changes nothing.
  std::erase(text, '\r');
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

}  // namespace baton
