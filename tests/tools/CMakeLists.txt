add_compile_definitions(VERSION="${PROJECT_VERSION}")

meshcomms_test(run_test LABEL tools
  SOURCES binding_test.cpp run_test.cpp
  LIBRARIES run_binding GTest::gmock)
target_compile_definitions(run_test PRIVATE RUN_PATH="$<TARGET_FILE:meshcomms-run>"
  SURVIVOR_PATH="$<TARGET_FILE:example_survivor>")
add_dependencies(run_test meshcomms-run example_survivor)

meshcomms_test(info_test LABEL tools
  SOURCES info_test.cpp
  LIBRARIES meshcomms::transport GTest::gmock)
target_compile_definitions(info_test PRIVATE INFO_PATH="$<TARGET_FILE:meshcomms-info>")
add_dependencies(info_test meshcomms-info)
