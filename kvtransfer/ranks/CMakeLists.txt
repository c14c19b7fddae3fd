baton_library(baton_rank_plan SOURCES rank_plan.cc DEPS baton_common)
baton_test(rank_plan_test SOURCES rank_plan_test.cc DEPS baton_rank_plan)
