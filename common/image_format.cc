#include "common/image_format.h"

#include <cmath>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/files.h"
#include "common/json.h"
#include "common/status.h"

namespace baton {
namespace {

using Family = ImageFormat::Family;

constexpr int32_t kMaxPatchSize = 256;
constexpr int32_t kMaxMergeSize = 16;
constexpr int32_t kMaxPatches = 1 << 20;
constexpr int32_t kMaxSidePatches = 1 << 13;
constexpr int32_t kMaxPixels = 1 << 28;
constexpr int kBicubic = 3;  // As Pillow numbers its filters.

// Null if it is absent.
const Json& Member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

// Reads the members of one file's objects over their defaults, and keeps the
// first error.
class Reader {
 public:
  explicit Reader(std::string file) : file_(std::move(file)) {}

  // The last of `keys` that is present wins. A pair must be of equals.
  void Count(const Json& object, std::initializer_list<const char*> keys,
             int32_t least, int32_t most, int32_t& target) {
    for (const char* key : keys) {
      const Json& given = Member(object, key);
      const bool pair =
          given.is_array() && given.size() == 2 && given[0] == given[1];
      const Json& value = pair ? given[0] : given;
      if (value.is_null()) continue;
      if (value.is_number() && value >= least && value <= most &&
          value == std::floor(value.get<double>())) {
        target = value.get<int32_t>();
      } else {
        Fail(key, given, fmt::format("an integer from {} to {}", least, most));
      }
    }
  }

  void Token(const Json& object, std::initializer_list<const char*> keys,
             int32_t& target) {
    Count(object, keys, 0, std::numeric_limits<int32_t>::max(), target);
  }

  void Channels(const Json& object, const char* key,
                std::array<float, 3>& target) {
    const Json& value = Member(object, key);
    if (value.is_null()) return;
    for (size_t i = 0; i < target.size(); ++i) {
      const Json& one =
          value.is_array() && value.size() == target.size() ? value[i] : value;
      if (!one.is_number()) return Fail(key, value, "one number or three");
      target[i] = one.get<float>();
    }
  }

  void Only(const Json& object, const char* key, const Json& implemented) {
    const Json& value = Member(object, key);
    if (!value.is_null() && value != implemented) {
      Fail(key, value, implemented.dump());
    }
  }

  void Fail(std::string_view key, const Json& value, std::string_view wanted) {
    status_.Update(InvalidArgument("{}: {} is {}, and must be {}", file_, key,
                                   value.dump(), wanted));
  }

  const absl::Status& status() const { return status_; }

 private:
  std::string file_;
  absl::Status status_;
};

// The processor's defaults, with the tower's geometry and the model's tokens.
absl::StatusOr<ImageFormat> FromConfig(Family family, const Json& config,
                                       const std::string& path) {
  ImageFormat format;
  format.family = family;
  format.patch_size = 14;
  format.merge_size = 2;
  Reader reader(path);
  int32_t video = -1;
  int32_t audio = -1;
  if (family == Family::kKimi) {
    format.mean = format.deviation = {0.5f, 0.5f, 0.5f};
    format.max_patches = 16384;
    format.max_side_patches = 512;
    format.placeholder = 163605;
    video = 163840;
  } else if (family == Family::kGemma) {
    format.patch_size = 16;
    format.merge_size = 3;
    format.placeholder = 258880;
    format.opener = 255999;
    format.closer = 258882;
    video = 258884;
    audio = 258881;
    reader.Token(config, {"boi_token_id"}, format.opener);
    reader.Token(config, {"eoi_token_id"}, format.closer);
  } else {
    format.mean = {0.48145466f, 0.4578275f, 0.40821073f};
    format.deviation = {0.26862954f, 0.26130258f, 0.27577711f};
    format.min_pixels = 56 * 56;
    format.max_pixels = 672 * 672;
    format.placeholder = 200025;
    video = 200026;
  }
  reader.Token(
      config,
      {"media_placeholder_token_id", "image_token_index", "image_token_id"},
      format.placeholder);
  reader.Token(config, {"video_token_index", "video_token_id"}, video);
  reader.Token(config, {"audio_token_id"}, audio);
  for (const int32_t id : {video, audio}) {
    if (id >= 0 && id != format.placeholder) {
      format.other_placeholders.push_back(id);
    }
  }
  const Json& tower = Member(config, "vision_config");
  reader.Count(tower, {"patch_size"}, 1, kMaxPatchSize, format.patch_size);
  reader.Count(
      tower, {"merge_kernel_size", "pooling_kernel_size", "spatial_merge_size"},
      1, kMaxMergeSize, format.merge_size);
  BATON_RETURN_IF_ERROR(reader.status());
  return format;
}

void ReadBudget(const Json& settings, Reader& reader, ImageFormat& format) {
  const Json& size = Member(settings, "size");
  if (format.family == Family::kKimi) {
    reader.Count(settings, {"in_patch_limit", "max_patches"}, 1, kMaxPatches,
                 format.max_patches);
    reader.Count(settings, {"patch_limit_on_one_side"}, 1, kMaxSidePatches,
                 format.max_side_patches);
    reader.Count(size, {"max_height"}, 1, kMaxSidePatches,
                 format.max_side_patches);
    reader.Only(size, "max_width", format.max_side_patches);
    reader.Only(settings, "fixed_output_tokens", nullptr);
  } else if (format.family == Family::kGemma) {
    int32_t tokens = 280;
    reader.Count(settings, {"max_soft_tokens"}, 1, kMaxSidePatches, tokens);
    format.max_patches = tokens * format.merge_size * format.merge_size;
  } else {
    // The published `size` is a list, which the processor ignores.
    for (const Json* object : {&size, &settings}) {
      reader.Count(*object, {"shortest_edge", "min_pixels"}, 1, kMaxPixels,
                   format.min_pixels);
      reader.Count(*object, {"longest_edge", "max_pixels"}, 1, kMaxPixels,
                   format.max_pixels);
    }
  }
}

void ReadScaling(const Json& settings, Reader& reader, ImageFormat& format) {
  if (Member(settings, "do_rescale") == false) {
    format.rescale = 1;
  } else if (const Json& factor = Member(settings, "rescale_factor");
             factor.is_number()) {
    format.rescale = factor.get<float>();
  } else if (!factor.is_null()) {
    reader.Fail("rescale_factor", factor, "a number");
  }
  const Json& normalize = Member(settings, "do_normalize");
  if (normalize.is_null() ? format.family == Family::kGemma
                          : normalize == false) {
    format.mean = {0, 0, 0};
    format.deviation = {1, 1, 1};
    return;
  }
  reader.Channels(settings, "image_mean", format.mean);
  reader.Channels(settings, "image_std", format.deviation);
  for (const float deviation : format.deviation) {
    if (deviation <= 0) reader.Fail("image_std", deviation, "positive");
  }
}

absl::Status ReadProcessor(const Json& file, const std::string& path,
                           ImageFormat& format) {
  const Json& published = Member(file, "media_proc_cfg");
  const Json& settings = published.is_object() ? published : file;
  Reader reader(path);
  reader.Count(settings, {"patch_size"}, 1, kMaxPatchSize, format.patch_size);
  reader.Count(settings,
               {"merge_kernel_size", "pooling_kernel_size", "merge_size"}, 1,
               kMaxMergeSize, format.merge_size);
  reader.Only(settings, "do_resize", true);
  reader.Only(settings, "resample", kBicubic);
  ReadBudget(settings, reader, format);
  ReadScaling(settings, reader, format);
  return reader.status();
}

std::optional<Family> FamilyOf(const Json& config) {
  const Json& type = Member(config, "model_type");
  const bool has_tower = Member(config, "vision_config").is_object();
  if (type == "kimi_k25" && has_tower) return Family::kKimi;
  if (type == "gemma4" && has_tower) return Family::kGemma;
  if (type == "minimax_m3_vl" && has_tower) return Family::kMiniMax;
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<ImageFormat>> ReadImageFormat(
    const std::string& model_dir) {
  const std::optional<ImageFormat> none;
  const std::string config_path = model_dir + "/config.json";
  if (!FileExists(config_path)) return none;
  BATON_ASSIGN_OR_RETURN(const Json config, ReadJsonObject(config_path));
  const std::optional<Family> family = FamilyOf(config);
  if (!family) return none;

  Json settings;
  std::string path = model_dir + "/processor_config.json";
  if (FileExists(path)) {
    BATON_ASSIGN_OR_RETURN(const Json whole, ReadJsonObject(path));
    settings = Member(whole, "image_processor");
  }
  if (!settings.is_object()) {
    path = model_dir + "/preprocessor_config.json";
    if (FileExists(path)) {
      BATON_ASSIGN_OR_RETURN(settings, ReadJsonObject(path));
    } else if (family == Family::kMiniMax) {
      return none;
    }
  }
  BATON_ASSIGN_OR_RETURN(ImageFormat format,
                         FromConfig(*family, config, config_path));
  BATON_RETURN_IF_ERROR(ReadProcessor(settings, path, format));
  return std::optional(std::move(format));
}

}  // namespace baton
