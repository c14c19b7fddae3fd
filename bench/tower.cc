// Runs a checkpoint's image encoder alone, and times it. towers.py and the
// tests compare its rows with transformers'.
//
// Each of --images is a file NAME.WIDTHxHEIGHT of red, green and blue bytes,
// already resized. Its rows go to that name with ".rows" added, in float32, and
// its milliseconds to a line of the output.
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "common/flags.h"
#include "common/status.h"
#include "engine/options.h"
#include "engine/plan.h"
#include "engine/vision/tower_config.h"
#include "kernels/timing.h"

namespace baton {
namespace {

using kernels::DType;

absl::StatusOr<PromptImage> ReadImage(const std::string& path,
                                      const VisionConfig& config) {
  PromptImage image;
  std::ifstream file(path, std::ios::binary);
  std::string pixels(std::istreambuf_iterator<char>(file), {});
  if (std::sscanf(path.c_str() + path.rfind('.') + 1, "%dx%d", &image.width,
                  &image.height) != 2 ||
      std::ssize(pixels) != int64_t{3} * image.width * image.height) {
    return InvalidArgument("{} lacks the pixels that its name says", path);
  }
  BATON_RETURN_IF_ERROR(
      TokensOfImage(config, {image.width, image.height}).status());
  image.pixels = std::make_shared<std::string>(std::move(pixels));
  return image;
}

absl::Status Measure(const std::string& path, const PromptImage& image,
                     ImageEncoder& encoder, DeviceArena& arena) {
  kernels::Device& device = arena.device();
  const auto finish = [&] { device.Record()->Wait(std::chrono::hours(1)); };
  kernels::Rows rows;
  const double seconds = kernels::MedianSeconds(
      [&] {
        rows = encoder.Encode(device, image);
        finish();
      },
      finish);
  std::vector<float> values(static_cast<size_t>(rows.rows) * rows.cols);
  const size_t bytes = values.size() * SizeOf(rows.dtype);
  auto* stored = arena.HostArray<std::byte>(bytes);
  BATON_RETURN_IF_ERROR(arena.status());
  device.Download(rows.data, stored, bytes);
  finish();
  if (!device.error().empty()) return Internal("{}", device.error());
  kernels::Convert(stored, rows.dtype, values.data(), DType::kFloat32,
                   values.size());
  std::ofstream file(path + ".rows", std::ios::binary);
  file.write(reinterpret_cast<const char*>(values.data()),
             static_cast<std::streamsize>(values.size() * sizeof(float)));
  if (!file.flush()) return Internal("cannot write {}.rows", path);
  std::printf("%.3f\n", 1000 * seconds);
  return absl::OkStatus();
}

absl::Status Run(const std::string& model, const EngineOptions& options,
                 const std::vector<std::string>& paths) {
  BATON_ASSIGN_OR_RETURN(const kernels::DeviceKind kind,
                         ChooseDevice(options, kernels::CountCudaDevices()));
  BATON_ASSIGN_OR_RETURN(const Plan plan, MakePlan(model, options, kind));
  if (!plan.config.vision) return InvalidArgument("{} has no tower", model);
  const VisionConfig& config = *plan.config.vision;
  BATON_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(model));
  std::string error;
  const std::unique_ptr<kernels::Device> device =
      kind == kernels::DeviceKind::kCpu
          ? kernels::OpenCpuDevice(options.threads)
          : kernels::OpenCudaDevice(0, error);
  if (!device) return Unavailable("{}", error);

  DeviceArena arena(*device);
  ModelLoader loader(checkpoint, plan.dtype, {}, &arena);
  const std::unique_ptr<ImageEncoder> encoder =
      config.tower->family->load(config, plan.config.hidden_size, loader);
  BATON_RETURN_IF_ERROR(loader.Finish({}));
  if (!device->Prepare({.dtype = plan.dtype,
                        .max_rows = plan.chunk_tokens,
                        .max_seqs = 1,
                        .vocab_size = plan.config.vocab_size})) {
    return Internal("{}", device->error());
  }
  for (const std::string& path : paths) {
    BATON_ASSIGN_OR_RETURN(const PromptImage image, ReadImage(path, config));
    BATON_RETURN_IF_ERROR(Measure(path, image, *encoder, arena));
  }
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  std::string model;
  EngineOptions options;
  std::vector<std::string> paths;
  Flags flags("tower_bench", "Runs and times a model's image encoder");
  flags.AddRequired("--model", model, "A checkpoint; only its tower is read");
  flags.AddList("--images", paths, "Files of pixels, named NAME.WIDTHxHEIGHT");
  AddEngineFlags(flags, options);
  if (const std::optional<int> code = flags.Parse(argc, argv)) return *code;
  const absl::Status status = Run(model, options, paths);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) { return baton::Main(argc, argv); }
