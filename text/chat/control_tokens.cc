#include "text/chat/control_tokens.h"

#include <algorithm>

#include "common/status.h"
#include "text/marks.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

// Added tokens are also used for words, runs of spaces and HTML tags.
bool IsControl(const AddedToken& token, std::string_view vocabulary) {
  const std::string& text = token.content;
  if (token.special) return !text.empty();
  if (text.starts_with("<|") && text.ends_with("|>")) return true;
  if (text.starts_with("<｜") && text.ends_with("｜>")) return true;
  const bool bracketed =
      text.find_first_of("<[") != text.npos || text.starts_with("｜");
  return bracketed && CountChars(text) > 2 &&
         Find(vocabulary, text) != text.npos;
}

}  // namespace

ControlTokens::ControlTokens(const Tokenizer& tokenizer,
                             std::string_view vocabulary)
    : tokenizer_(&tokenizer), is_control_(tokenizer.vocab_size()) {
  for (const auto& [id, token] : tokenizer.added_tokens()) {
    if (!IsControl(token, vocabulary)) continue;
    tokens_[id] = token;
    is_control_[id] = true;
    matcher_.Add({.content = token.content}, id);
  }
}

void ControlTokens::Scan(
    std::string_view rendered,
    absl::FunctionRef<void(std::string_view)> on_text,
    absl::FunctionRef<void(int32_t id, bool marked)> on_token) const {
  bool marked = false;
  matcher_.Split(
      {rendered},
      [&](Piece piece) {
        marked = piece.text.ends_with(kTokenMark);
        on_text(piece.text);
      },
      [&](int32_t id) { on_token(id, std::exchange(marked, false)); });
}

std::string ControlTokens::Mark(std::string_view text) const {
  std::string result;
  Scan(
      text, [&](std::string_view plain) { result += plain; },
      [&](int32_t id, bool /*marked*/) {
        result += kTokenMark;
        result += tokens_.at(id).content;
      });
  return result;
}

void ControlTokens::Learn(std::string_view rendered) {
  Scan(
      rendered, [](std::string_view /*plain*/) {},
      [&](int32_t id, bool marked) {
        if (!marked) assembled_.insert(id);
      });
}

std::string ControlTokens::Break(std::string_view text) const {
  std::string result;
  for (size_t end = 0; end < text.size();) {
    const size_t begin = end;
    const char32_t c = NextChar(text, end);
    const std::string_view character = text.substr(begin, end - begin);
    result += character;
    const auto begins = [&](int32_t id) {
      return tokens_.at(id).content.starts_with(character);
    };
    // Breaking words would hide roles and keys from the template.
    if (!IsWordChar(c) && std::ranges::any_of(assembled_, begins)) {
      result += kBreakMark;
    }
  }
  return result;
}

absl::StatusOr<std::vector<int32_t>> ControlTokens::Encode(
    std::string_view rendered) const {
  std::vector<Segment> segments(1);
  bool spelled = false;
  Scan(
      rendered,
      [&](std::string_view text) {
        segments.back().text += WithoutMarks(text);
      },
      [&](int32_t id, bool marked) {
        if (marked || assembled_.contains(id)) {
          segments.back().token = id;
          segments.emplace_back();
        } else {
          segments.back().text += tokens_.at(id).content;
          spelled = true;
        }
      });
  if (spelled) return EncodeApart(segments);
  BATON_ASSIGN_OR_RETURN(std::vector<int32_t> ids,
                         tokenizer_->Encode(WithoutMarks(rendered),
                                            /*add_special_tokens=*/false));
  // Dropping a break, or normalising, may yet have spelled one.
  const auto found = std::ranges::count_if(
      ids, [&](int32_t id) { return tokens_.contains(id); });
  if (found >= std::ssize(segments)) return EncodeApart(segments);
  return ids;
}

absl::StatusOr<std::vector<int32_t>> ControlTokens::EncodeApart(
    const std::vector<Segment>& segments) const {
  std::vector<int32_t> ids;
  const AddedToken* before = nullptr;
  for (const Segment& segment : segments) {
    const AddedToken* after =
        segment.token < 0 ? nullptr : &tokens_.at(segment.token);
    std::string_view text = segment.text;
    if (before != nullptr && before->rstrip) {
      text = TrimLeft(text, IsWhiteSpace);
    }
    if (after != nullptr && after->lstrip) text = TrimRight(text, IsWhiteSpace);
    BATON_ASSIGN_OR_RETURN(
        const std::vector<int32_t> more,
        tokenizer_->EncodeWithout(is_control_, text,
                                  /*at_start=*/before == nullptr));
    ids.insert(ids.end(), more.begin(), more.end());
    if (after != nullptr) ids.push_back(segment.token);
    before = after;
  }
  return ids;
}

std::string WithoutMarks(std::string_view text) {
  std::string result;
  for (size_t at; (at = Find(text, kMarkPrefix)) != text.npos;) {
    result += text.substr(0, at);
    text.remove_prefix(std::min(at + kMarkBytes, text.size()));
  }
  return result.append(text);
}

}  // namespace baton::text
