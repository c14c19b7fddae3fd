// Readers for the fields that OpenAI's and Anthropic's requests share.
#ifndef BATON_ROUTER_HTTP_REQUEST_FIELDS_H_
#define BATON_ROUTER_HTTP_REQUEST_FIELDS_H_

#include <optional>
#include <string>
#include <string_view>

#include "baton/v1/inference.pb.h"
#include "router/http/json_fields.h"

namespace baton::router {

// The model, sampling, scheduling, and stopping by tokens.
void ReadSharedFields(const JsonField& body, v1::GenerateRequest& request);

// A string, or an array of text parts, which are joined with newlines.
std::string ReadText(const JsonField& content);

// The type of a content part, which must be one of `supported`.
std::string ReadPartType(const JsonField& part,
                         std::initializer_list<std::string_view> supported);

// The same as ReadText, unless `read_part` finds an image: then it sets the
// message's parts.
void ReadContent(const JsonField& content,
                 void (*read_part)(const JsonField&, v1::ContentPart&),
                 v1::ChatMessage& message);

// The length of an array of tools, or 0 if it is too long.
size_t CountTools(const JsonField& tools);

// Checks what describes a tool in either API. `schema` is its key.
void CheckTool(const JsonField& tool, const std::string& schema);
// Makes the reply a call of the tool of that name.
void RequireTool(const JsonField& name, v1::Chat& chat);

// What a request says about reasoning.
struct Thinking {
  std::optional<bool> enabled;
  std::string effort;
};

// An effort is refused unless it is `usual` or the template `takes_effort`.
std::string ReadEffort(const JsonField& field, std::string_view usual,
                       bool takes_effort);

// Reads chat_template_kwargs, which wins over `thinking`, and
// allow_control_tokens.
void ReadTemplateFields(const JsonField& body, const Thinking& thinking,
                        v1::Chat& chat);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_REQUEST_FIELDS_H_
