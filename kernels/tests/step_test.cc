// All the ops together, as the steps of a one-layer model.

#include <cmath>
#include <functional>
#include <stdexcept>
#include <vector>

#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

constexpr Heads kHeads = {6, 2, 64};
constexpr int kHidden = 136;
constexpr int kIntermediate = 200;
constexpr int kVocab = 328;
constexpr int kSteps = 20;
constexpr int kPromptLengths[] = {1, 250, 14, 61, 120};

class Model {
 public:
  explicit Model(Rig& rig)
      : rig_(rig),
        embeddings_(Load(kVocab, kHidden)),
        qkv_(Load(kHeads.q_cols() + kHeads.kv_cols(), kHidden)),
        attention_out_(Load(kHidden, kHeads.q_cols())),
        gate_up_(Load(2 * kIntermediate, kHidden)),
        down_(Load(kHidden, kIntermediate)) {
    rig.Prepare(kHeads, kVocab);
    norm_ = rig.Put(random_.Normal(1, kHidden, DType::kFloat32).values);
    rotations_ = rig.Put(reference::Rotations(300, kHeads.dim).values);
  }

  // Allocates activations, and returns what queues the step's ops.
  std::function<void()> Step(const Batch& batch, const KvCache& cache,
                             const SampleArgs& sample) {
    const auto rows = [&](int cols) {
      return rig_.PoisonedRows(batch.num_rows, cols);
    };
    return [=, this, residual = rows(kHidden), x = rows(kHidden),
            qkv = rows(qkv_.rows()), attended = rows(kHeads.q_cols()),
            scratch = rows(gate_up_.rows()), gated = rows(kIntermediate),
            last = rig_.PoisonedRows(sample.logits.rows, kHidden)] {
      Ops& ops = rig_.device();
      ops.BeginStep(batch);
      ops.Embed(batch, embeddings_, residual);
      ops.AddRmsNorm({}, residual, norm_, 1e-5f, x);
      ops.MatMul(x, qkv_, nullptr, qkv);
      ops.RopeAndStore(
          batch, {.qkv = qkv, .q_heads = kHeads.q, .rotations = rotations_},
          cache);
      ops.Attention(batch, qkv.Columns(0, kHeads.q_cols()), cache, 0.125f,
                    attended, {});
      ops.MatMul(attended, attention_out_, nullptr, x);
      ops.AddRmsNorm(x, residual, norm_, 1e-5f, x);
      ops.GatedMatMul(x, gate_up_, nullptr, scratch, gated, {});
      ops.MatMul(gated, down_, nullptr, x);
      ops.AddRmsNorm(x, residual, norm_, 1e-5f, x);
      ops.GatherRows(x, sample.batch_rows, last);
      ops.MatMul(last, embeddings_, nullptr, sample.logits);
      ops.Sample(batch, sample);
    };
  }

 private:
  const Matrix& Load(int rows, int cols) {
    return rig_.Load(
        random_.Normal(rows, cols, DType::kBFloat16, 1 / std::sqrt(cols)),
        {DType::kBFloat16});
  }

  Rig& rig_;
  Random random_{2};
  const Matrix& embeddings_;
  const Matrix& qkv_;
  const Matrix& attention_out_;
  const Matrix& gate_up_;
  const Matrix& down_;
  const float* norm_ = nullptr;
  const float* rotations_ = nullptr;
};

class StepTest : public ConformanceTest {
 protected:
  StepTest() {
    for (const int length : kPromptLengths) {
      prompts_.push_back({.rows = length,
                          .later_rows = kSteps,
                          .tokens = random_.Ints(length, kVocab)});
    }
  }

  // Prefills `prompts` together and decodes them, without waiting between
  // steps. Returns [step][token, logprob of each prompt].
  Tensor Generate(Rig& rig, Model& model, const std::vector<Sequence>& prompts,
                  int page_size, int padding, bool use_graph) {
    Device& device = rig.device();
    Sequences sequences(rig, prompts, page_size);
    const KvCache cache = sequences.MakeCache(kHeads, {});
    const int count = prompts.size();
    const int padded = count + padding;
    std::vector<SampleParams> params(padded);
    std::vector<int32_t> last_rows(padded, -1);
    std::vector<int32_t> decode_rows(padded, -1);
    std::vector<int32_t> decode_starts(padded + 1, count);
    for (int i = 0, rows = 0; i < count; ++i) {
      params[i] = {.seed = static_cast<uint64_t>(prompts[i].tokens[0]),
                   .temperature = 1,
                   .top_p = 0.9f,
                   .repetition_penalty = 1.2f};
      last_rows[i] = (rows += prompts[i].rows) - 1;
      decode_rows[i] = decode_starts[i] = i;
    }
    SampleArgs sample = {
        .logits = rig.PoisonedRows(padded, kVocab, DType::kFloat32),
        .batch_rows = rig.Put(last_rows),
        .params = rig.Put(params),
        .results = rig.Poisoned<SampleResult>(padded)};
    Batch batch = sequences.MakeBatch({padding, padding, true});
    const auto prefill = model.Step(batch, cache, sample);

    // A graph is captured before its batch is known: all of it is padding.
    int32_t* row_starts = rig.Put(std::vector<int32_t>(padded + 1));
    batch.row_starts = row_starts;
    batch.num_rows = padded;
    batch.max_seq_rows = 1;
    sample.batch_rows = rig.Put(decode_rows);
    const auto decode = model.Step(batch, cache, sample);
    const auto graph = use_graph ? device.Capture(decode) : nullptr;
    if (use_graph && graph == nullptr) throw std::runtime_error(device.error());
    device.Upload(decode_starts.data(), row_starts,
                  decode_starts.size() * sizeof(int32_t));

    const size_t bytes = count * sizeof(SampleResult);
    const Buffer host = device.AllocateHost(kSteps * bytes);
    auto* results = static_cast<SampleResult*>(host.get());
    for (int step = 0; step < kSteps; ++step) {
      step == 0 ? prefill() : use_graph ? graph->Launch() : decode();
      device.Download(sample.results, results + step * count, bytes);
    }
    rig.Sync();

    Tensor generated(kSteps, 2 * count);
    for (int i = 0; i < kSteps * count; ++i) {
      EXPECT_NE(results[i].token, kNoToken);
      generated.values[2 * i] = results[i].token;
      generated.values[2 * i + 1] = results[i].logprob;
    }
    return generated;
  }

  std::vector<Sequence> prompts_;
};
BATON_ON_EVERY_BACKEND(StepTest);

TEST_P(StepTest, PaddedGraphEqualsEachPromptAlone) {
  Rig rig(GetParam());
  Model model(rig);
  const Tensor eager = Generate(rig, model, prompts_, 16, 0, false);
  EXPECT_TRUE(SameBits(Generate(rig, model, prompts_, 16, 0, true), eager));
  EXPECT_TRUE(SameBits(Generate(rig, model, prompts_, 48, 3, true), eager));
  for (size_t i = 0; i < prompts_.size(); ++i) {
    EXPECT_TRUE(SameBits(Generate(rig, model, {prompts_[i]}, 256, 0, false),
                         eager.ColumnRange(2 * i, 2)))
        << "prompt " << i;
  }
}

// This is what makes a hand-off, a preemption or a failover invisible.
TEST_P(StepTest, PrefillOnAnotherDeviceContinuesADecode) {
  constexpr int kDecoded = 12;
  Rig rig(GetParam(), /*threads=*/1);
  Model model(rig);
  const Tensor whole = Generate(rig, model, {prompts_[1]}, 16, 0, true);

  Sequence resumed = prompts_[1];
  for (int step = 0; step < kDecoded; ++step) {
    resumed.tokens.push_back(whole[step][0]);
  }
  resumed.rows += kDecoded;
  Rig other(GetParam(), /*threads=*/5);
  Model other_model(other);
  const Tensor rest = Generate(other, other_model, {resumed}, 48, 1, false);
  EXPECT_TRUE(SameBits(rest.RowRange(0, kSteps - kDecoded),
                       whole.RowRange(kDecoded, kSteps - kDecoded)));
}

}  // namespace
}  // namespace baton::kernels::test
