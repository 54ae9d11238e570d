find_package(Python REQUIRED COMPONENTS Interpreter)

set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python
  PATH=${PROJECT_BINARY_DIR}/bin:$ENV{PATH}
  XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache
  PYTHONDONTWRITEBYTECODE=)

function(python_test name)
  add_test(NAME Python.${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(Python.${name} PROPERTIES
    LABELS python TIMEOUT 900 COST 10 ENVIRONMENT "${environment}")
endfunction()

# Once, so that no rank of a test waits for the compiler.
python_test(torch.compile ${Python_EXECUTABLE} -m meshcomms.torch)
set_tests_properties(Python.torch.compile PROPERTIES FIXTURES_SETUP torch_backend)

set(pytest ${Python_EXECUTABLE} -m pytest -q -ra -p no:cacheprovider)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${here} */test_*.py)

# These share a process, since importing torch takes as long as their tests do. Those that only
# fork their ranks come first, while it has no threads.
function(python_tests name)
  list(REMOVE_ITEM files ${ARGN})
  set(files ${files} PARENT_SCOPE)
  list(TRANSFORM ARGN PREPEND ${here}/)
  python_test(${name} ${pytest} ${ARGN})
endfunction()
file(GLOB with_torch RELATIVE ${here} torch/test_*.py)
python_tests(torch ${with_torch} sharding/test_dtensor.py python/test_tensors.py
  python/test_registration.py)
file(GLOB of_states RELATIVE ${here} checkpoint/test_*.py)
list(REMOVE_ITEM of_states checkpoint/test_files.py checkpoint/test_places.py)
python_tests(checkpoint.states ${of_states})

# Every other file is a test, such as Python.sharding.reshard for sharding/test_reshard.py.
foreach(file ${files})
  string(REGEX REPLACE "(.*)/test_(.*)\\.py" "\\1.\\2" name ${file})
  string(REGEX REPLACE "^python\\." "" name ${name})
  python_test(${name} ${pytest} ${here}/${file})
endforeach()
set_tests_properties(Python.torch Python.device.torch Python.examples.torchrun
  Python.examples.recipes Python.checkpoint.states PROPERTIES FIXTURES_REQUIRED torch_backend)
set_tests_properties(Python.torch Python.checkpoint.states Python.examples.torchrun
  Python.examples.recipes Python.packaging Python.frameworks.jax PROPERTIES COST 60)

# The device's files again, on real hardware.
foreach(name dlpack torch)
  python_test(gpu.${name} env MC_TEST_GPU=1 ${pytest} -vv ${here}/device/test_${name}.py)
  set_tests_properties(Python.gpu.${name} PROPERTIES LABELS "python;gpu" SKIP_RETURN_CODE 77)
endforeach()
# Both fit in a stage of scripts/test --gpu.
set_tests_properties(Python.gpu.dlpack PROPERTIES TIMEOUT 120)
set_tests_properties(Python.gpu.torch PROPERTIES TIMEOUT 440)

foreach(release oldest conda-forge)
  python_test(torch.${release} ${here}/other_torch.sh ${release})
  set_tests_properties(Python.torch.${release} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 2400)
endforeach()
