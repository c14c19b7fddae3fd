#include "text/grammar/compiler.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <exception>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/files.h"
#include "common/status.h"
#include "text/reply_format.h"
#include "text/tokenizer.h"

namespace baton::text {
namespace {

constexpr int kThreadsForAGrammar = 4;
constexpr int64_t kCacheBytes = 256 << 20;
constexpr std::chrono::seconds kLongestWait(30);
constexpr size_t kMaxComplaintBytes = 300;
constexpr size_t kMostKnownGrammars = 4096;
// A whole batch waits for each request's masks, which usually take well under a
// millisecond. The requests of a grammar that needs far more are ended.
constexpr std::chrono::milliseconds kTimeForAMask(20);
constexpr std::chrono::milliseconds kTimeForAToken(1);
constexpr std::chrono::seconds kTimeToSpare(2);

// Unlike a clock, it does not run while the machine is busy with other work.
std::chrono::nanoseconds ThreadTime() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) +
         std::chrono::nanoseconds(now.tv_nsec);
}

// The bytes of each token. Special ones have none, so that no grammar allows
// them, unless a reply's reasoning or calls are marked with them.
std::vector<std::string> Spellings(const Tokenizer& tokenizer, int32_t size) {
  std::vector<std::string> spellings(size);
  for (int32_t id = 0; id < size; ++id) {
    if (!tokenizer.IsSpecial(id)) spellings[id] = tokenizer.TokenBytes(id);
  }
  for (const int32_t id : SpecialTokensIn(AllMarkers(), tokenizer)) {
    if (id < size) spellings[id] = tokenizer.TokenBytes(id);
  }
  return spellings;
}

// XGrammar puts the time and its own source line first.
std::string_view Complaint(std::string_view what) {
  if (const size_t source = what.find(".cc:"); source != what.npos)
    what.remove_prefix(std::min(what.find(' ', source), what.size() - 1) + 1);
  return what.substr(0, std::min(what.find('\n'), kMaxComplaintBytes));
}

}  // namespace

// The time that one grammar's requests, together, may yet overspend.
class GrammarCompiler::Allowance {
 public:
  bool spent() const { return left_.load() < std::chrono::seconds(0); }

  template <typename Work>
  bool Time(std::chrono::nanoseconds due, const Work& work) {
    const std::chrono::nanoseconds start = ThreadTime();
    const bool result = work();
    const std::chrono::nanoseconds cost = ThreadTime() - start;
    // A change that two threads lose between them matters little.
    left_ = std::min<std::chrono::nanoseconds>(left_.load() + due - cost,
                                               kTimeToSpare);
    return result;
  }

 private:
  std::atomic<std::chrono::nanoseconds> left_{kTimeToSpare};
};

struct GrammarCompiler::Vocabulary {
  explicit Vocabulary(const std::vector<std::string>& spellings)
      : tokens(spellings, xgrammar::VocabType::RAW, std::nullopt,
               /*stop_token_ids=*/std::vector<int32_t>()),
        compiler(tokens, kThreadsForAGrammar, /*cache_enabled=*/true,
                 kCacheBytes) {}

  const xgrammar::TokenizerInfo tokens;
  xgrammar::GrammarCompiler compiler;  // It has locks of its own.
};

// XGrammar is not told of the stop tokens, which differ between requests.
class GrammarCompiler::Matcher final : public Constraint {
 public:
  Matcher(std::shared_ptr<const Vocabulary> vocabulary,
          const xgrammar::CompiledGrammar& grammar,
          std::shared_ptr<Allowance> allowance,
          std::span<const int32_t> stop_tokens)
      : vocabulary_(std::move(vocabulary)),
        allowance_(std::move(allowance)),
        matcher_(grammar),
        stop_tokens_(stop_tokens.begin(), stop_tokens.end()) {
    std::erase_if(stop_tokens_, [&](int32_t id) { return !IsKnown(id); });
  }

  bool Advance(int32_t token) override {
    return IsKnown(token) && std::ranges::count(stop_tokens_, token) == 0 &&
           !vocabulary_->tokens.GetDecodedVocab()[token].empty() &&
           allowance_->Time(kTimeForAToken,
                            [&] { return matcher_.AcceptToken(token); });
  }

  void Retreat(int32_t tokens) override {
    if (tokens > 0) matcher_.Rollback(tokens);
  }

  absl::Status FillMask(std::span<uint32_t> mask) override {
    if (allowance_->spent()) {
      return InvalidArgument(
          "the schema is too slow to enforce: look for a pattern that repeats "
          "a group a counted number of times");
    }
    int64_t words = std::ssize(mask);
    DLTensor tensor = {.data = mask.data(),
                       .device = {kDLCPU, 0},
                       .ndim = 1,
                       .dtype = xgrammar::GetBitmaskDLType(),
                       .shape = &words};
    allowance_->Time(kTimeForAMask,
                     [&] { return matcher_.FillNextTokenBitmask(&tensor); });
    if (const int used = vocabulary_->tokens.GetVocabSize() % 32; used != 0)
      mask.back() &= (1U << used) - 1;
    const uint32_t may_stop = matcher_.IsCompleted() ? 1 : 0;
    for (const int32_t token : stop_tokens_) {
      uint32_t& word = mask[token / 32];
      word = (word & ~(1U << token % 32)) | may_stop << token % 32;
    }
    if (std::ranges::any_of(mask, [](uint32_t word) { return word != 0; }))
      return absl::OkStatus();
    return InvalidArgument(
        "no token can go on from the output so far: nothing fits the schema, "
        "or the model's vocabulary cannot spell it");
  }

 private:
  bool IsKnown(int32_t token) const {
    return token >= 0 && token < vocabulary_->tokens.GetVocabSize();
  }

  const std::shared_ptr<const Vocabulary> vocabulary_;
  const std::shared_ptr<Allowance> allowance_;
  xgrammar::GrammarMatcher matcher_;
  std::vector<int32_t> stop_tokens_;
};

GrammarCompiler::GrammarCompiler(std::string model_dir,
                                 std::string tokenizer_fingerprint,
                                 int32_t vocab_size)
    : model_dir_(std::move(model_dir)),
      tokenizer_fingerprint_(std::move(tokenizer_fingerprint)),
      vocab_size_(vocab_size) {}

GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<std::shared_ptr<GrammarCompiler::Vocabulary>>
GrammarCompiler::Load() {
  const absl::MutexLock lock(&mutex_);
  if (vocabulary_) return vocabulary_;
  BATON_ASSIGN_OR_RETURN(const std::unique_ptr<Tokenizer> tokenizer,
                         Tokenizer::Load(model_dir_));
  BATON_ASSIGN_OR_RETURN(const std::string fingerprint,
                         TokenizerFingerprint(model_dir_));
  if (fingerprint != tokenizer_fingerprint_)
    return Unavailable("tokenizer.json has changed since the worker started");
  return vocabulary_ =
             std::make_shared<Vocabulary>(Spellings(*tokenizer, vocab_size_));
}

bool GrammarCompiler::IsKnown(size_t key) {
  const absl::MutexLock lock(&mutex_);
  return known_.contains(key);
}

std::shared_ptr<GrammarCompiler::Allowance> GrammarCompiler::AllowanceOf(
    size_t key) {
  const absl::MutexLock lock(&mutex_);
  if (known_.size() >= kMostKnownGrammars) known_.clear();
  std::shared_ptr<Allowance> allowance = known_[key].lock();
  if (!allowance) known_[key] = allowance = std::make_shared<Allowance>();
  return allowance;
}

absl::StatusOr<std::unique_ptr<Constraint>> GrammarCompiler::Compile(
    const std::string& grammar, std::span<const int32_t> stop_tokens) {
  if (stop_tokens.empty()) {
    return InvalidArgument(
        "stop_token_ids must be given: the model has no end-of-sequence token "
        "with which to end constrained output");
  }
  BATON_ASSIGN_OR_RETURN(const std::shared_ptr<Vocabulary> vocabulary, Load());
  const size_t key = std::hash<std::string>()(grammar);
  const bool is_new = !IsKnown(key);
  if (is_new && !turns_.try_acquire_for(kLongestWait))
    return ResourceExhausted("the worker is busy compiling other schemas");
  const absl::Cleanup end_turn = [&] { turns_.release(is_new ? 1 : 0); };
  try {
    const xgrammar::CompiledGrammar compiled =
        vocabulary->compiler.CompileStructuralTag(grammar);
    return std::make_unique<Matcher>(vocabulary, compiled, AllowanceOf(key),
                                     stop_tokens);
  } catch (const std::exception& error) {
    return InvalidArgument("the schema cannot be enforced: {}",
                           Complaint(error.what()));
  }
}

}  // namespace baton::text
