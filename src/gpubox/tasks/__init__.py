"""The Invoke tasks: arguments in, exit code out. They import the rest only when run, so --help is quick."""

from invoke.collection import Collection

from gpubox.tasks import offline, operate, provision
from gpubox.tasks.command import tasks_of

namespace = Collection(*tasks_of(provision), *provision.STEP_TASKS, *tasks_of(operate), *tasks_of(offline))
