// Tokenize and Detokenize, for every front end. They may take long, so call
// them on one of the router's pools.
#ifndef BATON_ROUTER_TOKENIZE_H_
#define BATON_ROUTER_TOKENIZE_H_

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"

namespace baton::router {

class Router;

// The prompt that Generate would run. It need not fit the context, and of its
// images only the headers are read.
absl::StatusOr<v1::TokenizeResponse> Tokenize(
    const Router& router, const v1::TokenizeRequest& request);

// Special tokens are spelt out.
absl::StatusOr<v1::DetokenizeResponse> Detokenize(
    const Router& router, const v1::DetokenizeRequest& request);

}  // namespace baton::router

#endif  // BATON_ROUTER_TOKENIZE_H_
