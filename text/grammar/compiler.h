// Turns grammars into constraints on a model's tokens, with XGrammar.
#ifndef BATON_TEXT_GRAMMAR_COMPILER_H_
#define BATON_TEXT_GRAMMAR_COMPILER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <semaphore>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/constraint.h"

namespace baton::text {

// Any thread may call it.
class GrammarCompiler {
 public:
  // The folder's tokenizer is read at the first use, since most workers never
  // need it, and must then still have this fingerprint.
  GrammarCompiler(std::string model_dir, std::string tokenizer_fingerprint,
                  int32_t vocab_size);
  ~GrammarCompiler();

  // `grammar` is a structural tag, as ReplyGrammar makes. Once the output
  // matches all of it, `stop_tokens` are allowed. It may take long the first
  // time. InvalidArgument blames the grammar.
  absl::StatusOr<std::unique_ptr<Constraint>> Compile(
      const std::string& grammar, std::span<const int32_t> stop_tokens);

 private:
  struct Vocabulary;
  class Allowance;
  class Matcher;

  absl::StatusOr<std::shared_ptr<Vocabulary>> Load();
  bool IsKnown(size_t key);
  std::shared_ptr<Allowance> AllowanceOf(size_t key);

  const std::string model_dir_;
  const std::string tokenizer_fingerprint_;
  const int32_t vocab_size_;
  // Compiling cannot be cancelled, and must leave cores to the step loop.
  std::counting_semaphore<> turns_{4};
  absl::Mutex mutex_;
  std::shared_ptr<Vocabulary> vocabulary_ ABSL_GUARDED_BY(mutex_);
  // By their hashes, the grammars that have been compiled, and so need no turn.
  std::map<size_t, std::weak_ptr<Allowance>> known_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_COMPILER_H_
