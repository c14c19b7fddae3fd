// Helpers for the tests in this folder.
#ifndef BATON_TEXT_TEST_SUPPORT_H_
#define BATON_TEXT_TEST_SUPPORT_H_

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>

#include "common/status.h"

namespace baton::text {

// An empty folder, removed with this object.
class ModelFolder {
 public:
  ModelFolder() { BATON_CHECK(mkdtemp(path_.data()) != nullptr); }
  ~ModelFolder() { std::filesystem::remove_all(path_); }
  ModelFolder(const ModelFolder&) = delete;
  ModelFolder& operator=(const ModelFolder&) = delete;

  const std::string& path() const { return path_; }

  // Returns the file's path.
  std::string Write(const std::string& name, std::string_view content) const {
    const std::string file = path_ + "/" + name;
    std::filesystem::remove(file);  // Truncating would wait for the disk.
    std::ofstream(file) << content;
    return file;
  }

 private:
  std::string path_ = testing::TempDir() + "baton-text-XXXXXX";
};

inline testing::AssertionResult FailsWith(const absl::Status& status,
                                          absl::StatusCode code,
                                          std::string_view words) {
  if (status.code() == code && MessageOf(status).find(words) != words.npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status << " lacks " << words;
}

inline std::string Repeated(std::string_view unit, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += unit;
  return text;
}

// Changes a byte of `text`, or replaces a short run with one from `donor`.
inline std::string Mutated(std::string text, std::string_view donor,
                           std::mt19937& random) {
  const size_t at = random() % text.size();
  if (random() % 4 == 0) {
    text[at] = static_cast<char>(random());
    return text;
  }
  const size_t from = random() % donor.size();
  const std::string_view run = donor.substr(from, random() % 6);
  return text.replace(at, random() % 4, run);
}

}  // namespace baton::text

#endif  // BATON_TEXT_TEST_SUPPORT_H_
