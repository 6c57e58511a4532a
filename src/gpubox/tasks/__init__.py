"""The Invoke tasks: arguments in, exit code out. They import the rest only when run, so --help is quick."""

from invoke.collection import Collection

from gpubox.tasks import measure, offline, operate, provision
from gpubox.tasks.command import tasks_of

OTHERS = [task for module in (operate, measure, offline) for task in tasks_of(module)]
namespace = Collection(*tasks_of(provision), *provision.STEP_TASKS, *OTHERS)
GROUPS = {
    "Set up": ["provision", "preflight", "fit"],
    "Single steps": [task.name for task in provision.STEP_TASKS],
    "Operate": [*(task.name for task in tasks_of(operate)), "bench", "tune"],
    "Offline": [task.name for task in tasks_of(offline)],
}
