#ifndef BATON_TEXT_GRAMMAR_BRANCHES_H_
#define BATON_TEXT_GRAMMAR_BRANCHES_H_

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "text/error.h"

namespace baton::text {

// Follows the references and unions of one result of ReduceSchema.
class BranchFinder {
 public:
  BranchFinder(const OrderedJson& root, std::string_view field)
      : root_(root), field_(field) {}

  // The node's alternatives, none of which is a reference or a union. Throws an
  // Error that begins with the field once all calls together have found too
  // many.
  std::vector<const OrderedJson*> Of(const OrderedJson& node) {
    constexpr int kMostValues = 20'000;
    std::vector<const OrderedJson*> branches;
    std::vector<const OrderedJson*> pending = {&node};
    while (!pending.empty()) {
      if (++values_ > kMostValues) Fail("{} is too complex to enforce", field_);
      const OrderedJson& next = *pending.back();
      pending.pop_back();
      if (next.contains("$ref")) {
        const auto& uri = next["$ref"].get_ref<const std::string&>();
        pending.push_back(&root_["$defs"][uri.substr(uri.rfind('/') + 1)]);
      } else if (next.contains("anyOf")) {
        for (const OrderedJson& part : next["anyOf"]) pending.push_back(&part);
      } else {
        branches.push_back(&next);
      }
    }
    return branches;
  }

 private:
  const OrderedJson& root_;
  const std::string_view field_;
  int values_ = 0;
};

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_BRANCHES_H_
