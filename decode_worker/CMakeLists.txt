baton_program(baton-decode
  SOURCES decode_service.cc main.cc prefill_links.cc prompt_import.cc
  DEPS baton_worker)
