#include "kernels/communicator.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/exchange.h"

namespace baton::kernels {
namespace {

constexpr int64_t kAnySize = std::numeric_limits<int64_t>::max();

// One round sends size - 1 times the message, and two rounds less than twice
// it, but they wait twice.
int64_t OneShotBytes(CollectivePath path, int32_t size) {
  if (path == CollectivePath::kOneShot) return kAnySize;
  if (path == CollectivePath::kTwoShot) return 0;
  return (size <= 2 ? 512 : size <= 6 ? 256 : 128) * int64_t{1024};
}

int32_t BytesOf(const Rows& rows, int32_t cols) {
  return cols * static_cast<int32_t>(SizeOf(rows.dtype));
}

// Every member's block is `rows`.
Blocks Whole(const Rows& rows) {
  return {.data = static_cast<std::byte*>(rows.data),
          .stride = rows.stride * BytesOf(rows, 1),
          .limit = BytesOf(rows, rows.cols)};
}

Blocks SideBySide(const Rows& rows, int32_t width) {
  Blocks blocks = Whole(rows);
  blocks.step = blocks.limit_step = BytesOf(rows, width);
  return blocks;
}

Blocks Stacked(const Rows& rows, int32_t height) {
  Blocks blocks = Whole(rows);
  blocks.step = blocks.stride * height;
  return blocks;
}

Rows ColumnsOf(const Rows& rows, int32_t width, int32_t member) {
  const int32_t first = member * width;
  return first < rows.cols
             ? rows.Columns(first, std::min(width, rows.cols - first))
             : rows.Columns(0, 0);
}

// A row of this rank's passes to, or from, the ranks that hold its experts.
Blocks RoutedAway(const ExpertTraffic& traffic, const Rows& rows) {
  Blocks blocks = Whole(rows);
  blocks.filter = {.experts = traffic.routes.experts,
                   .top_k = traffic.top_k,
                   .held = traffic.held,
                   .first_step = traffic.held};
  return blocks;
}

// A row of any rank's passes if it needs an expert of `rank`'s.
Blocks RoutedTo(int32_t rank, const ExpertTraffic& traffic, const Rows& rows,
                int32_t height) {
  Blocks blocks = Stacked(rows, height);
  blocks.filter = {.experts = traffic.received.experts,
                   .top_k = traffic.top_k,
                   .first = rank * traffic.held,
                   .held = traffic.held,
                   .experts_step = int64_t{height} * traffic.top_k};
  return blocks;
}

}  // namespace

std::optional<CollectivePath> ParseCollectivePath(std::string_view name) {
  if (name == "auto") return CollectivePath::kAuto;
  if (name == "one-shot") return CollectivePath::kOneShot;
  if (name == "two-shot") return CollectivePath::kTwoShot;
  if (name == "fallback" || name == "nccl") return CollectivePath::kFallback;
  return std::nullopt;
}

Communicator::Communicator(std::unique_ptr<Links> links, const Peers& peers,
                           const CollectiveOptions& options)
    : links_(std::move(links)),
      rank_(peers.rank()),
      size_(peers.size()),
      slot_bytes_(options.links.slot_bytes),
      one_shot_bytes_(OneShotBytes(options.path, size_)) {}

std::string Communicator::Describe() const {
  std::string text(links_->name());
  if (!why_not_faster_.empty()) text += " (" + why_not_faster_ + ")";
  if (one_shot_bytes_ == kAnySize) return text + ", one-shot";
  if (one_shot_bytes_ == 0) return text + ", two-shot";
  return text + ", one-shot up to " + std::to_string(one_shot_bytes_ / 1024) +
         " KiB and two-shot above";
}

void Communicator::Barrier() { Run({.team = size_, .rows = 1, .width = 16}); }

void Communicator::AllReduce(Rows x) {
  Exchange exchange{.team = size_,
                    .rows = x.rows,
                    .width = BytesOf(x, x.cols),
                    .from = Whole(x),
                    .to = Whole(x),
                    .sums = true,
                    .dtype = x.dtype};
  if (int64_t{exchange.width} * x.rows <= one_shot_bytes_) return Run(exchange);

  constexpr int32_t kAlignment = 8;
  const int32_t width = ((x.cols - 1) / (size_ * kAlignment) + 1) * kAlignment;
  exchange.width = BytesOf(x, width);
  exchange.from = SideBySide(x, width);
  exchange.to = Whole(ColumnsOf(x, width, rank_));
  Run(exchange);
  AllGather(x, width, size_);
}

void Communicator::AllGather(Rows x, int32_t width, int32_t team) {
  Run({.team = team,
       .rows = x.rows,
       .width = BytesOf(x, width),
       .from = Whole(ColumnsOf(x, width, rank_ % team)),
       .to = SideBySide(x, width)});
}

void Communicator::AllToAll(Rows from, Rows to, int32_t team) {
  const int32_t width = from.cols / team;
  Run({.team = team,
       .rows = from.rows,
       .width = BytesOf(from, width),
       .from = SideBySide(from, width),
       .to = SideBySide(to, width)});
}

void Communicator::Dispatch(const ExpertTraffic& traffic, Rows x,
                            Rows received) {
  const auto share = [&](void* mine, void* all) {
    const auto lists = [&](void* data) {
      return Rows{data, DType::kFloat32, x.rows, traffic.top_k, traffic.top_k};
    };
    Run({.team = size_,
         .rows = x.rows,
         .width = BytesOf(lists(mine), traffic.top_k),
         .from = Whole(lists(mine)),
         .to = Stacked(lists(all), x.rows)});
  };
  share(traffic.routes.experts, traffic.received.experts);
  share(traffic.routes.weights, traffic.received.weights);
  Run({.team = size_,
       .rows = x.rows,
       .width = BytesOf(x, x.cols),
       .from = RoutedAway(traffic, x),
       .to = RoutedTo(rank_, traffic, received, x.rows)});
}

void Communicator::Combine(const ExpertTraffic& traffic, Rows results,
                           Rows plus, Rows out) {
  Run({.team = size_,
       .rows = out.rows,
       .width = BytesOf(out, out.cols),
       .from = RoutedTo(rank_, traffic, results, out.rows),
       .to = RoutedAway(traffic, out),
       .sums = true,
       .dtype = out.dtype,
       .plus = plus});
}

void Communicator::MergeAttention(const PartialAttention& partial, int32_t team,
                                  Rows out) {
  AllToAll(partial.log_sums, partial.scratch, team);
  const int32_t heads = partial.log_sums.cols / team;
  Run({.team = team,
       .rows = out.rows,
       .width = BytesOf(out, out.cols),
       .from = SideBySide(partial.values, out.cols),
       .to = Whole(out),
       .sums = true,
       .dtype = out.dtype,
       .weights = {.log_sums = static_cast<const float*>(partial.scratch.data),
                   .stride = partial.scratch.stride,
                   .heads = heads,
                   .head_bytes = BytesOf(out, out.cols / heads)}});
}

void Communicator::Run(Exchange exchange) {
  if (exchange.width > slot_bytes_ || size_ % exchange.team != 0) {
    return Abort("a collective needs rows of at most " +
                 std::to_string(slot_bytes_) +
                 " bytes, and teams that divide the ranks");
  }
  if (exchange.width == 0) return;
  const int32_t rows = exchange.rows;
  const auto most = static_cast<int32_t>(slot_bytes_ / exchange.width);
  for (; exchange.first_row < rows; exchange.first_row += most) {
    exchange.rows = std::min(most, rows - exchange.first_row);
    links_->Run(exchange);
  }
}

}  // namespace baton::kernels
