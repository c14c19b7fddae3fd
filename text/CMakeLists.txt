pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

baton_library(baton_text
  SOURCES chat_prompt.cc chat_template.cc detokenizer.cc error.cc
          reply_format.cc reply_grammar.cc reply_parser.cc settings.cc
          stop_strings.cc tokenizer.cc unicode.cc uri.cc
          chat/control_tokens.cc chat/deepseek.cc chat/kimi.cc
          chat/kimi_tools.cc chat/probe.cc chat/variables.cc
          grammar/calls.cc grammar/gemma_arguments.cc grammar/parts.cc
          grammar/pattern.cc grammar/scalars.cc grammar/schema.cc
          grammar/schema_logic.cc
          jinja/access.cc jinja/budget.cc jinja/collection_filters.cc
          jinja/expression_parser.cc jinja/globals.cc jinja/interpreter.cc
          jinja/lexer.cc jinja/methods.cc jinja/objects.cc jinja/operators.cc
          jinja/parser.cc jinja/predicates.cc jinja/printing.cc
          jinja/strings.cc jinja/text_filters.cc jinja/value.cc
          reply/arguments.cc reply/gemma_calls.cc reply/json_calls.cc
          reply/tagged_calls.cc
          tokenizer/added_tokens.cc tokenizer/added_vocabulary.cc
          tokenizer/bpe.cc tokenizer/byte_level.cc tokenizer/decoder.cc
          tokenizer/definition.cc tokenizer/normalizer.cc tokenizer/pattern.cc
          tokenizer/pre_tokenizer.cc tokenizer/tiktoken.cc
  DEPS baton_common)
target_link_libraries(baton_text PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)

add_subdirectory(image)

# Only workers link XGrammar, which scripts/setup unpacks.
set(xgrammar_root ${BATON_ROOT}/.deps/xgrammar)
find_path(XGRAMMAR_INCLUDE_DIR xgrammar/xgrammar.h
          HINTS ${xgrammar_root}/include REQUIRED)
find_library(XGRAMMAR_LIBRARY xgrammar_bindings
             HINTS ${xgrammar_root}/lib REQUIRED)
baton_library(baton_grammar SOURCES grammar/compiler.cc
              DEPS baton_text ${XGRAMMAR_LIBRARY})
target_include_directories(baton_grammar SYSTEM PRIVATE ${XGRAMMAR_INCLUDE_DIR})

baton_test(text_test
  SOURCES chat_template_test.cc reply_parser_test.cc stop_strings_test.cc
          tokenizer_test.cc
  DEPS baton_text)

if(BATON_TESTS)
  # The tests in tests/text compare this program's answers with transformers'.
  baton_program(text_probe SOURCES ${BATON_ROOT}/tests/text/probe.cc
                DEPS baton_text)
  target_compile_options(text_probe PRIVATE -O0)
  set_target_properties(text_probe PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/testbin)
endif()
