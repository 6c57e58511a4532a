"""The Invoke tasks: arguments in, exit code out. They import the rest only when run, so --help is quick."""

from invoke.collection import Collection

from gpubox.tasks import chat, measure, offline, operate, provision
from gpubox.tasks.command import tasks_of

OTHERS = [task for module in (chat, operate, measure, offline) for task in tasks_of(module)]
namespace = Collection(*tasks_of(provision), *provision.STEP_TASKS, *OTHERS)
EVERYDAY = ["provision", "chat", "status", "logs", "doctor", "keys"]
GROUPS = {
    "Every day": EVERYDAY,
    "Operate": [task.name for task in tasks_of(operate) if task.name not in EVERYDAY],
    "Plan and measure": ["preflight", "fit", "bench", "tune"],
    "Offline": [task.name for task in tasks_of(offline)],
    "Single steps": [task.name for task in provision.STEP_TASKS],
}
