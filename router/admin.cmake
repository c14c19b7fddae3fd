# What the operator's calls need.
target_sources(baton_router PRIVATE
  latency_window.cc request_phase.cc timeline.cc trace_history.cc
  worker_calls.cc)
if(TARGET router_test)
  target_sources(router_test PRIVATE admin_test.cc)
endif()
