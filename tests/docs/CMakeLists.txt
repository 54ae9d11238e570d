if(MESHCOMMS_SANITIZE OR NOT MESHCOMMS_BUILD_PERF)
  return() # the samples use a plain compiler, and the perf binaries
endif()
find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "The tests of the manual are left out: they need Python 3.10")
  return()
endif()

function(docs_test name python file)
  add_test(NAME Docs.${name} COMMAND ${python} -B ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${ARGN})
  set(environment BUILD=${PROJECT_BINARY_DIR} CC=${CMAKE_C_COMPILER} LIBDIR=${CMAKE_INSTALL_LIBDIR}
      PYTHONPATH=${PROJECT_BINARY_DIR}/python XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache)
  set_tests_properties(Docs.${name} PROPERTIES LABELS docs TIMEOUT 600 COST 10
                       ENVIRONMENT "${environment}")
endfunction()

docs_test(pages ${Python3_EXECUTABLE} pages_test.py)
docs_test(c_samples ${Python3_EXECUTABLE} samples_test.py CSamples)
docs_test(shell_samples ${Python3_EXECUTABLE} samples_test.py ShellSamples)
if(MESHCOMMS_BUILD_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  docs_test(python_samples ${Python_EXECUTABLE} samples_test.py PythonSamples)
  set_tests_properties(Docs.python_samples PROPERTIES FIXTURES_REQUIRED torch_backend)
endif()
