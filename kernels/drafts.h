// Which drafts a step verifies, and which it accepts. Both back ends run these
// functions, each for one sequence.
//
// A draft's surprise is minus the log of the drafter's probability for it and
// for those before it. A step verifies the batch's least surprising drafts;
// ties go to the shallower draft, then to the earlier sequence. Every sequence
// therefore verifies its first few.
#ifndef BATON_KERNELS_DRAFTS_H_
#define BATON_KERNELS_DRAFTS_H_

#include <cstdint>

#include "kernels/batch.h"
#include "kernels/portable.h"
#include "kernels/sampling.h"

namespace baton::kernels {

inline constexpr int32_t kMaxDrafts = 16;
inline constexpr float kSurprisesPerNat = 32;

struct DraftLimits {
  int32_t depth = 0;   // Drafts made for each sequence that drafts.
  int32_t budget = 0;  // The most that the whole batch verifies.

  bool operator==(const DraftLimits&) const = default;
};

struct DraftClaim {
  int32_t sample = -1;     // Its index among the sequences that sample, if any.
  int32_t draft_row = -1;  // Its index among those that draft, if any.
  int32_t end = 0;         // The most tokens that it may have, prompt included.
};

// What became of one sequence's drafts.
struct Verdict {
  // Its results are the 1 + `accepted` from this one.
  int32_t first_result = 0;
  uint8_t offered = 0;
  uint8_t verified = 0;
  uint8_t accepted = 0;
  uint8_t surprises[kMaxDrafts] = {};  // Of those offered. They saturate.
};

// A step as the host describes it, without drafts, and as the device widens it.
// A sequence that drafts brings one row, samples, and has its drafts in the
// table after that row's token.
struct VerifyArgs {
  const DraftLimits* limits = nullptr;
  const DraftClaim* claims = nullptr;          // [num_seqs]
  const int32_t* plain_row_starts = nullptr;   // [num_seqs + 1]
  const SampleParams* plain_params = nullptr;  // By DraftClaim::sample.
  // [depth][draft_row]. A sequence's drafts end at the first with no token.
  const SampleResult* drafts = nullptr;
  int64_t drafts_stride = 0;

  // For the Batch, and for SampleArgs of `num_samples` rows. Both have room for
  // the whole budget; what it does not fill is padding.
  int32_t* row_starts = nullptr;
  int32_t num_samples = 0;
  int32_t* batch_rows = nullptr;
  SampleParams* params = nullptr;
  SampleResult* results = nullptr;

  Verdict* verdicts = nullptr;  // By DraftClaim::sample.
};

// Drafts are verified in the order of their ranks, which are below this.
inline constexpr int32_t kDraftRanks = 256 * kMaxDrafts;

// Starts the verdict of sequence `seq`, if it samples.
BATON_PORTABLE void OfferDrafts(const Batch& batch, const VerifyArgs& args,
                                int32_t seq) {
  // No draft is surer than 0.99, or less likely than 0.01.
  constexpr float kLeastNats = 0.01f;
  constexpr float kMostNats = 4.6f;
  const DraftClaim claim = args.claims[seq];
  if (claim.sample < 0) return;
  Verdict& verdict = args.verdicts[claim.sample] = {};
  if (claim.draft_row < 0) return;
  // Besides the token of its row, and the one that the step is sure to give.
  const int32_t room = claim.end - batch.table.lengths[batch.seats[seq]] - 2;
  float nats = 0;
  for (int32_t i = 0; i < args.limits->depth && i < room; ++i) {
    const SampleResult& draft =
        args.drafts[i * args.drafts_stride + claim.draft_row];
    if (draft.token == kNoToken) break;
    nats += fminf(fmaxf(-draft.logprob, kLeastNats), kMostNats);
    verdict.surprises[verdict.offered++] =
        static_cast<uint8_t>(fminf(nats * kSurprisesPerNat, 255));
  }
}

// How many of the drafts that it offers rank below `rank`.
BATON_PORTABLE int32_t DraftsBelow(const VerifyArgs& args, int32_t seq,
                                   int32_t rank) {
  if (args.claims[seq].sample < 0) return 0;
  const Verdict& verdict = args.verdicts[args.claims[seq].sample];
  int32_t count = 0;
  while (count < verdict.offered &&
         verdict.surprises[count] * kMaxDrafts + count < rank) {
    ++count;
  }
  return count;
}

// The highest rank with no more than `budget` drafts below it, as `count_below`
// counts them over the batch.
template <typename Count>
BATON_PORTABLE int32_t CutOffRank(int32_t budget, const Count& count_below) {
  if (count_below(kDraftRanks) <= budget) return kDraftRanks;
  int32_t rank = 0;
  for (int32_t bit = kDraftRanks / 2; bit > 0; bit /= 2) {
    if (count_below(rank + bit) <= budget) rank += bit;
  }
  return rank;
}

// Lays out the sequences in order, from any one on.
struct RowCursor {
  int32_t cut_off = 0;
  int32_t ties_left = 0;  // Drafts of exactly that rank that still fit.
  int32_t drafts_before = 0;

  BATON_PORTABLE void Place(const VerifyArgs& args, int32_t seq) {
    int32_t drafts = DraftsBelow(args, seq, cut_off);
    if (ties_left > 0 && DraftsBelow(args, seq, cut_off + 1) > drafts) {
      --ties_left;
      ++drafts;
    }
    args.row_starts[seq] = args.plain_row_starts[seq] + drafts_before;
    if (const int32_t sample = args.claims[seq].sample; sample >= 0) {
      const int32_t first = sample + drafts_before;
      args.verdicts[sample].first_result = first;
      args.verdicts[sample].verified = static_cast<uint8_t>(drafts);
      for (int32_t i = 0; i <= drafts; ++i) {
        args.batch_rows[first + i] =
            args.plain_row_starts[seq + 1] - 1 + drafts_before + i;
        args.params[first + i] = args.plain_params[sample];
      }
    }
    drafts_before += drafts;
  }
};

// A draft is accepted exactly when it, and every one before it, equals the
// target's token.
BATON_PORTABLE void AcceptDrafts(const Batch& batch, const VerifyArgs& args,
                                 int32_t seq) {
  if (args.claims[seq].sample < 0) return;
  Verdict& verdict = args.verdicts[args.claims[seq].sample];
  const SampleResult* results = args.results + verdict.first_result;
  const int32_t seat = batch.seats[seq];
  const int32_t next =
      batch.row_positions[args.batch_rows[verdict.first_result]] + 1;
  int32_t* drafts =
      batch.table.tokens + seat * batch.table.tokens_stride + next;
  int32_t accepted = 0;
  while (accepted < verdict.verified &&
         results[accepted].token == drafts[accepted]) {
    ++accepted;
  }
  const int32_t token = results[accepted].token;
  drafts[accepted] = token == kNoToken ? 0 : token;
  batch.table.lengths[seat] = next + accepted;
  verdict.accepted = static_cast<uint8_t>(accepted);
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_DRAFTS_H_
