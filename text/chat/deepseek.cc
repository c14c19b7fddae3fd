#include "text/chat/deepseek.h"

#include "common/status.h"
#include "text/reply/markers.h"

namespace baton::text {

// The wording under "## Tools" is DeepSeek's, and part of the format: the model
// was trained on exactly these tokens.
std::string_view DeepSeekV32Template() {
  return R"jinja(
{%- macro describe(tools) %}


## Tools

You have access to a set of tools you can use to answer the user's question.
You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of your reply to the user:
<｜DSML｜function_calls>
<｜DSML｜invoke name="$FUNCTION_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$FUNCTION_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜function_calls>

String and scalar parameters should be specified as is without any escaping or quotes, while lists and objects should use JSON format. The "string" attribute should be set to "true" for string type parameters and "false" for other types (numbers, booleans, arrays, objects).

If the thinking_mode is enabled, then after function results you should strongly consider outputting a thinking block. Here is an example:

<｜DSML｜function_calls>
...
</｜DSML｜function_calls>

<function_results>
...
</function_results>

<think>...thinking about results</think>

Here are the functions available in JSONSchema format:
<functions>
{% for tool in tools %}
{{ tool.function | tojson }}
{% endfor %}
</functions>
{% endmacro %}

{%- macro invoke(call) %}
  {{- '<｜DSML｜invoke name="' ~ call.name ~ '">\n' }}
  {%- for key, value in call.arguments | items %}
    {{- '<｜DSML｜parameter name="' ~ key ~ '" string="' }}
    {{- 'true">' ~ value if value is string else 'false">' ~ value | tojson }}
    {{- '</｜DSML｜parameter>' ~ ('' if loop.last else '\n') }}
  {%- endfor %}
  {{- '\n</｜DSML｜invoke>\n' }}
{%- endmacro %}

{%- set thinks = thinking | default(enable_thinking) | default(false) %}
{%- set last = namespace(user=-1) %}
{%- for message in messages %}
  {%- if message.role == 'user' %}{% set last.user = loop.index0 %}{% endif %}
{%- endfor %}

{{- '<｜begin▁of▁sentence｜>' }}
{%- if tools and messages[0].role != 'system' %}{{ describe(tools) }}{% endif %}
{%- for message in messages %}
  {#- Reasoning is kept only from the last question on. #}
  {%- set reasons = thinks and loop.index0 >= last.user %}
  {%- set think = '<think>' if reasons else '</think>' %}
  {%- if message.role == 'system' %}
    {{- message.content }}
    {%- if tools and loop.first %}{{ describe(tools) }}{% endif %}
  {%- elif message.role == 'user' %}
    {{- '<｜User｜>' ~ message.content ~ '<｜Assistant｜>' ~ think }}
  {%- elif message.role == 'tool' %}
    {%- if loop.first or loop.previtem.role != 'tool' %}
      {{- '\n\n<function_results>' }}
    {%- endif %}
    {{- '\n<result>' ~ message.content ~ '</result>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}
      {{- '\n</function_results>\n\n' ~ think }}
    {%- endif %}
  {%- else %}
    {%- set parts = message.content.split('</think>', 1) %}
    {%- if reasons %}
      {%- set inline = parts[0].split('<think>')[-1] if parts | length > 1 %}
      {{- message.reasoning_content | default(inline) ~ '</think>' }}
    {%- endif %}
    {{- parts[-1] }}
    {%- if message.tool_calls %}
      {{- '\n\n<｜DSML｜function_calls>\n' }}
      {%- for call in message.tool_calls %}{{ invoke(call.function) }}{% endfor %}
      {{- '</｜DSML｜function_calls>' }}
    {%- endif %}
    {{- '<｜end▁of▁sentence｜>' }}
  {%- endif %}
  {%- if loop.last and add_generation_prompt and message.role not in ['user', 'tool'] %}
    {{- '<｜Assistant｜>' ~ think }}
  {%- endif %}
{%- endfor %})jinja";
}

std::string DeepSeekCallInstructions(ToolFormat format) {
  const Markers markers = MarkersOf(format);
  const std::string call =
      format == ToolFormat::kDeepSeekV3
          ? fmt::format("function{}NAME\n```json\nARGUMENTS\n```",
                        kDeepSeekSeparator)
          : fmt::format("NAME{}ARGUMENTS", kDeepSeekSeparator);
  return fmt::format(
      "To call a tool, write exactly this, where NAME is the tool's name and "
      "ARGUMENTS is a JSON object that fits its parameters:\n{}{}{}{}{}\n"
      "To make several calls, repeat the inner part.",
      markers.section_open, markers.call_open, call, markers.call_close,
      markers.section_close);
}

}  // namespace baton::text
