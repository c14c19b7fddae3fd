// The files in testdata/ were written by PyTorch; see make_files.py there.
#include "engine/weights/checkpoint.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <tuple>

#include "common/files.h"
#include "common/status.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using std::string_literals::operator""s;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kPytorch = "pytorch_model.bin";
constexpr const char* kSafetensors = "model.safetensors";

std::string Sample(const std::string& name) {
  return ReadTextFile("engine/weights/testdata/" + name).value();
}

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return std::string(MessageOf(result.status()));
}

class CheckpointTest : public testing::Test {
 protected:
  CheckpointTest() { fs::create_directories(dir_); }
  ~CheckpointTest() override { fs::remove_all(dir_); }

  // Adds a file to the folder, or replaces it, and opens the folder.
  absl::StatusOr<Checkpoint> OpenWith(const std::string& bytes,
                                      const std::string& name = kPytorch) {
    fs::remove(dir_ + "/" + name);
    std::ofstream(dir_ + "/" + name, std::ios::binary) << bytes;
    return Checkpoint::Open(dir_);
  }

  const std::string dir_ =
      testing::TempDir() + "baton_weights_" + std::to_string(getpid());
};

TEST_F(CheckpointTest, EveryFormatGivesTheSameTensors) {
  const Checkpoint plain = OpenWith(Sample("plain.bin")).value();
  const Checkpoint zip64 = OpenWith(Sample("zip64.bin")).value();
  const Checkpoint safetensors =
      OpenWith(Sample("plain.safetensors"), kSafetensors).value();
  EXPECT_THAT(safetensors.tensors().at("t2d").file->path(),
              HasSubstr(kSafetensors));
  EXPECT_EQ(safetensors.tensors().size(), 11);
  EXPECT_EQ(plain.Fingerprint(), safetensors.Fingerprint());
  EXPECT_EQ(zip64.Fingerprint(), safetensors.Fingerprint());
}

TEST_F(CheckpointTest, AViewStartsAtItsOffsetInTheStorage) {
  const Checkpoint checkpoint = OpenWith(Sample("plain.bin")).value();
  const auto* rows =
      static_cast<const float*>(checkpoint.Get("rows", {3, 4}).value().data);
  EXPECT_EQ(rows[0], 8);
  EXPECT_EQ(rows[11], 19);
}

TEST_F(CheckpointTest, ReadsIntegersBesideAMask) {
  for (const auto& [sample, name] : {std::pair("plain.bin", kPytorch),
                                     {"plain.safetensors", kSafetensors}}) {
    const Checkpoint checkpoint = OpenWith(Sample(sample), name).value();
    EXPECT_THAT(checkpoint.GetIntegers("d2t", 3).value(),
                ElementsAre(0, -1, int64_t{1} << 40));
    EXPECT_THAT(checkpoint.GetIntegers("int32", 2).value(), ElementsAre(7, -8));
    EXPECT_THAT(ErrorOf(checkpoint.GetIntegers("d2t", 4)),
                AllOf(HasSubstr("d2t has shape [3]"), HasSubstr("[4]")));
    EXPECT_THAT(ErrorOf(checkpoint.GetIntegers("t2d", 3)),
                HasSubstr("t2d has type BOOL"));
    EXPECT_THAT(ErrorOf(checkpoint.Get("d2t", {3})), HasSubstr("type I64"));
  }
}

TEST_F(CheckpointTest, IntegersMustFillTheirShape) {
  std::string bytes = Sample("plain.safetensors");
  bytes.replace(bytes.find("I32"), 3, "I64");
  EXPECT_THAT(
      ErrorOf(OpenWith(bytes, kSafetensors).value().GetIntegers("int32", 2)),
      HasSubstr("has 8 bytes, but its shape needs 16"));
}

// With 16 bytes of data.
std::string SafetensorsFile(std::string header) {
  header.resize(255, ' ');
  return "\xff\0\0\0\0\0\0\0"s + header + std::string(16, '\0');
}

TEST_F(CheckpointTest, TensorsMustNotOverlap) {
  const std::string file = SafetensorsFile(R"({
      "a": {"dtype": "F32", "shape": [2], "data_offsets": [4, 12]},
      "b": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})");
  EXPECT_THAT(ErrorOf(OpenWith(file, kSafetensors)),
              HasSubstr("tensors b and a overlap"));
}

TEST_F(CheckpointTest, SizesDoNotWrapRound) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  const std::string file = SafetensorsFile(fmt::format(R"({{
"a": {{"dtype":"F32","shape":[{0}],"data_offsets":[0,0]}},
"b": {{"dtype":"F32","shape":[{0},4,1],"data_offsets":[0,0]}},
"c": {{"dtype":"I32","shape":[{0}],"data_offsets":[0,0]}}}})",
                                                       kHuge));
  const Checkpoint checkpoint = OpenWith(file, kSafetensors).value();
  EXPECT_THAT(ErrorOf(checkpoint.Get("a", {kHuge})), HasSubstr("too many"));
  EXPECT_THAT(ErrorOf(checkpoint.Get("b", {kHuge, 4, 1})),
              HasSubstr("too many"));
  EXPECT_THAT(ErrorOf(checkpoint.GetIntegers("c", kHuge)),
              HasSubstr("too many"));
}

TEST_F(CheckpointTest, ReadsPytorchShards) {
  EXPECT_THAT(ErrorOf(OpenWith(Sample("plain.bin"), "a.bin")),
              HasSubstr("nor pytorch_model.bin"));
  OpenWith(Sample("zip64.bin"), "b.bin").IgnoreError();
  const Checkpoint checkpoint =
      OpenWith(R"({"weight_map": {"rows": "a.bin", "d2t": "b.bin"}})",
               "pytorch_model.bin.index.json")
          .value();
  EXPECT_EQ(checkpoint.tensors().size(), 2);
  EXPECT_EQ(checkpoint.GetIntegers("d2t", 3).value()[1], -1);
}

TEST_F(CheckpointTest, RefusesWhatIsNotAPlainStateDict) {
  const std::pair<std::string, std::string> cases[] = {
      {Sample("transposed.bin"),
       "weight: it is not contiguous (shape [4, 6], strides [1, 4])"},
      {Sample("nested.bin"), "model: it is not a tensor"},
      {Sample("module.bin"), "refers to torch.nn.modules.linear.Identity"},
      {Sample("legacy.bin"), "before 1.6"},
      {Sample("plain.safetensors"), "not a zip archive"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
  for (const auto& [bytes, message] : cases) {
    EXPECT_THAT(ErrorOf(OpenWith(bytes)),
                AllOf(HasSubstr(kPytorch), HasSubstr(message)));
  }
}

TEST_F(CheckpointTest, NamesTheDamageToAPytorchFile) {
  // Where it is, what it overwrites that with, and the error.
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"little", "big   ", "byteorder"},
      {"PK\1\2", "PK\1\2\0\0\0\0\0\0\x08"s, "data.pkl is compressed"},
      {"PK\1\2", "PK\1\2\0\0\0\0\1"s, "data.pkl is encrypted"},
      {"PK\1\2", "pk", "zip directory is damaged"},
      {"PK\6\6", "pk", "zip64 record is damaged"},
      {"plain/data/3", "other", "plain/data/3 is not where"},
      {"\1\0\0\0"s + "4", "\1\0\0\0"s + "9", "d2t: the archive lacks"},
      {"K\x0ft", "K\x10", "fc.weight: its storage has 30 bytes"},
      {"QK\x08", "QK\x0d", "rows: its 12 elements from 13 on lie outside"},
      {"int32", "fused", "tensor fused twice"}};
  for (const auto& [place, patch, message] : cases) {
    std::string bytes = Sample("plain.bin");
    bytes.replace(bytes.find(place), patch.size(), patch);
    EXPECT_THAT(ErrorOf(OpenWith(bytes)), HasSubstr(message));
  }
}

TEST_F(CheckpointTest, EveryTruncationIsRefused) {
  const std::string whole = Sample("plain.bin");
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(ErrorOf(OpenWith(whole.substr(0, size))),
                HasSubstr("truncated"))
        << size;
  }
}

TEST_F(CheckpointTest, NoDamagedByteLeadsOutsideTheFile) {
  const std::string whole = Sample("zip64.bin");
  int refused = 0;
  for (size_t at = 0; at < whole.size(); ++at) {
    for (const int flip : {0x01, 0xff}) {
      std::string bytes = whole;
      bytes[at] = static_cast<char>(bytes[at] ^ flip);
      const absl::StatusOr<Checkpoint> checkpoint = OpenWith(bytes);
      refused += !checkpoint.ok();
      if (!checkpoint.ok()) continue;
      for (const auto& [name, tensor] : checkpoint->tensors()) {
        const auto offset = tensor.bytes.data() - tensor.file->bytes().data();
        ASSERT_LE(static_cast<size_t>(offset), whole.size()) << at;
        ASSERT_LE(tensor.bytes.size(), whole.size() - offset) << at;
      }
    }
  }
  EXPECT_GT(refused, whole.size() / 2);
}

}  // namespace
}  // namespace baton
