# Every C++ test starts its processes through this library.
add_library(test_runner STATIC child.cpp command.cpp group.cpp system.cpp)
target_include_directories(test_runner PUBLIC ..)
target_link_libraries(test_runner PUBLIC GTest::gtest Threads::Threads)
meshcomms_test_code(test_runner 1)

meshcomms_test(runner_test LABEL tools SOURCES runner_test.cpp)
