baton_program(baton-prefill
  SOURCES main.cc prefill_service.cc
  DEPS baton_worker)
