"""Golden tests. CTest passes the build folder and FileCheck's folder as parameters."""

import os
import sys

import lit.formats

config.name = "gir"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".gir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)

build = os.path.abspath(lit_config.params["build"])
config.test_exec_root = os.path.join(build, "test", "lit")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(build, "bin"), lit_config.params["llvm_bin"], os.environ["PATH"]]
)
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"
# A sanitizer's report must not pass for the exit status 1 that `not` expects.
config.environment["ASAN_OPTIONS"] = "abort_on_error=1:allocator_may_return_null=1"
config.environment["UBSAN_OPTIONS"] = "abort_on_error=1:print_stacktrace=1"

root = os.path.dirname(os.path.dirname(config.test_source_root))
config.substitutions.append(("%root", root))
config.substitutions.append(("%python", sys.executable))
# `%exits 2 COMMAND` passes only if the command ends with that status.
config.substitutions.append(("%exits", """sh -c '"$@"; test $? -eq $0'"""))
