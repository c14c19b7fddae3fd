// Reading model folders: the spellings that must work, and the faults that
// must be named.
#include "engine/plan.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "common/files.h"
#include "common/json.h"
#include "common/status.h"
#include "engine/weights/checkpoint.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

class ModelFolder : public testing::Test {
 protected:
  ModelFolder() { Use("qwen3"); }
  ~ModelFolder() override { fs::remove_all(dir_); }

  void Use(const std::string& fixture) {
    fs::remove_all(dir_);
    fs::copy("tests/fixtures/" + fixture, dir_);
  }

  void Write(const std::string& name, const std::string& text) const {
    std::ofstream(dir_ + "/" + name, std::ios::binary) << text;
  }

  // A JSON merge patch, in which null removes a key.
  void Patch(const std::string& patch) const {
    Json config = ReadJsonObject(dir_ + "/config.json").value();
    config.merge_patch(Json::parse(patch));
    Write("config.json", config.dump());
  }

  absl::StatusOr<Plan> Make(const EngineOptions& options = {}) const {
    BATON_ASSIGN_OR_RETURN(Plan plan,
                           MakePlan(dir_, options, kernels::DeviceKind::kCpu));
    BATON_RETURN_IF_ERROR(CheckWeights(dir_, plan));
    return plan;
  }

  void ExpectError(const std::string& text,
                   const EngineOptions& options = {}) const {
    const absl::Status status = Make(options).status();
    EXPECT_NE(MessageOf(status).find(text), std::string::npos)
        << status << "\nshould mention: " << text;
  }

  const std::string dir_ =
      testing::TempDir() + "baton_model_" + std::to_string(getpid());
};

TEST_F(ModelFolder, OldAndNewRopeKeysMeanTheSame) {
  const NamedValues expected = Make()->config.Arithmetic();
  Patch(R"({"rope_parameters": null, "rope_theta": 1000000,
            "rope_scaling": {"type": "yarn", "factor": 4,
                             "original_max_position_embeddings": 1024.0}})");
  EXPECT_EQ(Make()->config.Arithmetic(), expected);
}

TEST_F(ModelFolder, MiniMaxNamesWhereItsTowerIsNotAsPublished) {
  Use("images/minimax");
  const auto named = [&] {
    const ModelConfig config = ReadModelConfig(dir_).value();
    return config.vision ? config.vision->arithmetic : NamedValues{{"no", ""}};
  };
  Patch(R"({"vision_config": {
    "hidden_size": 1280, "num_attention_heads": 16, "hidden_act": "gelu",
    "layer_norm_eps": 1e-5, "rope_parameters": null, "rope_mode": "3d"}})");
  EXPECT_EQ(named(), NamedValues());
  Patch(R"({"vision_config": {"rope_mode": null, "rope_theta": 100}})");
  EXPECT_EQ(named(), (NamedValues{{"vision.rope_theta", "100"},
                                  {"vision.rope_mode", "none"}}));
}

TEST_F(ModelFolder, YarnExtendsTheContext) {
  Patch(R"({"max_position_embeddings": 1024})");
  EXPECT_EQ(Make()->max_context, 4096);
}

TEST_F(ModelFolder, ByteOrderMarkAndCrlfChangeNothing) {
  const NamedValues expected = Make()->config.Arithmetic();
  const std::string fingerprint = TokenizerFingerprint(dir_).value();
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer.json"}) {
    const std::string plain = ReadTextFile(dir_ + "/" + name).value();
    std::string text = "\xEF\xBB\xBF";
    for (const char c : plain) text += c == '\n' ? "\r\n" : std::string(1, c);
    Write(name, text);
  }
  EXPECT_EQ(Make()->config.Arithmetic(), expected);
  EXPECT_EQ(TokenizerFingerprint(dir_).value(), fingerprint);
}

TEST_F(ModelFolder, GenerationConfigGivesDefaultsAndMoreEndTokens) {
  Write(
      "generation_config.json",
      R"({"eos_token_id": [7, 9999], "temperature": 0.6, "top_k": 20, "top_p": null})");
  const GenerationConfig generation = Make()->generation;
  EXPECT_EQ(generation.eos_tokens, (std::vector{7, 258}));
  EXPECT_EQ(generation.temperature, 0.6f);
  EXPECT_EQ(generation.top_k, 20);
  EXPECT_EQ(generation.top_p, 1);
  fs::remove(dir_ + "/generation_config.json");
  EXPECT_EQ(Make()->generation.eos_tokens, std::vector{258});
}

TEST_F(ModelFolder, ConfigsThatWouldGiveWrongAnswersAreNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model_type": "mamba", "architectures": ["MambaForCausalLM"]})",
       R"(model_type is "mamba"; unknown architecture MambaForCausalLM)"},
      {R"({"architectures": ["Qwen3ForSequenceClassification"]})",
       "Qwen3ForSequenceClassification"},
      {R"({"hidden_act": "gelu"})", R"(hidden_act is "gelu")"},
      {R"({"hidden_size": null})", "hidden_size is missing"},
      {R"({"hidden_size": "72"})", R"(hidden_size is "72")"},
      {R"({"num_key_value_heads": 3})", "num_key_value_heads is 3"},
      {R"({"head_dim": 63})", "head_dim is 63"},
      {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
      {R"({"rope_parameters": {"rope_type": "dynamic"}})",
       R"(rope_parameters.rope_type is "dynamic")"},
      {R"({"rope_scaling": {"type": "linear", "factor": 2}})",
       "rope_parameters.rope_theta"},
      {R"({"layer_types": ["full_attention", "sliding_attention"]})",
       "not sliding_attention"},
      {R"({"layer_types": null, "use_sliding_window": true, "max_window_layers": 1})",
       "use_sliding_window"},
      {R"({"intermediate_size": 96})",
       "model.layers.0.mlp.gate_proj.weight has shape [104, 72], but "
       "config.json implies [96, 72]"},
      {R"({"attention_bias": true})",
       "lack tensor model.layers.0.self_attn.q_proj.bias"},
      {R"({"num_hidden_layers": 1})",
       "tensor model.layers.1.input_layernorm.weight has no place"}};
  for (const auto& [patch, message] : cases) {
    Use("qwen3");
    Patch(patch);
    ExpectError(message);
  }
}

TEST_F(ModelFolder, DamagedWeightFilesAreNamed) {
  Use("llama");
  const std::string shard = "model-00002-of-00003.safetensors";
  fs::resize_file(dir_ + "/" + shard, fs::file_size(dir_ + "/" + shard) - 1);
  ExpectError(shard + ": truncated");
  fs::resize_file(dir_ + "/" + shard, 100);
  ExpectError(shard + ": truncated");
  Write(shard, "version https://git-lfs.github.com/spec/v1\n");
  ExpectError("git lfs pull");
  fs::remove(dir_ + "/" + shard);
  ExpectError(shard + ": cannot open");
  fs::remove(dir_ + "/model.safetensors.index.json");
  ExpectError("neither model.safetensors");
}

TEST_F(ModelFolder, NoDamageToAHeaderReachesOutsideTheFile) {
  const std::string whole = ReadTextFile(dir_ + "/model.safetensors").value();
  const std::string intact = Checkpoint::Open(dir_)->Fingerprint();
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 200; ++i) {
    std::string damaged = whole;
    damaged[random() % 2500] = "0159-[]\",e"[random() % 10];
    Write("model.safetensors", damaged);
    const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(dir_);
    // The fingerprint reads every byte that the header points to.
    if (!checkpoint.ok() || checkpoint->Fingerprint() != intact) ++refused;
  }
  EXPECT_GT(refused, 150);
}

TEST_F(ModelFolder, ThePoolMustHoldOneRequest) {
  EXPECT_EQ(Make({.max_context = 128})->SlotsPerRequest(), 129);
  EXPECT_TRUE(Make({.kv_pages = 9, .max_context = 128}).ok());
  ExpectError("--kv-pages or lower --max-context",
              {.kv_pages = 8, .max_context = 128});
  ExpectError("--kv-pages", {.kv_pages = 1});
  const Plan shortened = Make({.kv_pages = 8}).value();
  EXPECT_EQ(shortened.max_context, 127);
  EXPECT_TRUE(shortened.max_context_set_by_pool);
  ExpectError("--max-context 5000", {.max_context = 5000});
  ExpectError("--page-size 24", {.page_size = 24});
}

TEST(ChooseDevice, NeverSwapsWhatWasAskedFor) {
  using kernels::DeviceKind;
  EXPECT_EQ(*ChooseDevice({}, 0), DeviceKind::kCpu);
  EXPECT_EQ(*ChooseDevice({}, 1), DeviceKind::kCuda);
  EXPECT_EQ(*ChooseDevice({.device = "cpu"}, 1), DeviceKind::kCpu);
  EXPECT_EQ(*ChooseDevice({.dtype = "float32"}, 1), DeviceKind::kCpu);
  EXPECT_FALSE(ChooseDevice({.device = "cuda"}, 0).ok());
  EXPECT_FALSE(ChooseDevice({.device = "cuda", .dtype = "float32"}, 1).ok());
}

}  // namespace
}  // namespace baton
