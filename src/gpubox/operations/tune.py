"""Finding the fastest settings for a box and a load, by starting the real server under each."""

import math
from dataclasses import dataclass

from gpubox.onhost.measure import tune as on_host
from gpubox.onhost.measure.bench import Lengths, Load
from gpubox.onhost.releases import trial
from gpubox.onhost.runtime import jobs
from gpubox.onhost.runtime.errors import LOCKED, NEEDS_PERSON, UNREACHABLE, USAGE, Failure
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.server import records
from gpubox.operations import control, tune_report
from gpubox.operations.candidates import Candidates, with_changes
from gpubox.operations.differences import differences, refuse_other_settings
from gpubox.recipe import Recipe
from gpubox.remote.calls import call
from gpubox.report.console import duration
from gpubox.report.events import Note
from gpubox.runner import summary
from gpubox.runner.apply import Run
from gpubox.runner.jobs import Jobs
from gpubox.runner.options import Confirm, Options, require_consent
from gpubox.runner.target import Target
from gpubox.settings.save import Saver
from gpubox.step import Job, paths_of

NAME = "tune"
FEWEST_TRIALS = 3  # the present settings, others, and the present again
USUAL_TRIALS = 8
USUAL_MINUTES = 10
TIMING_SECONDS = 10  # that a trial takes besides loading, for each request of a client's round
SLOW_DISK = 150e6  # bytes a second


@dataclass(frozen=True)
class TuneOptions:
    clients: int  # 0 is as many as the server has slots
    lengths: Lengths
    minutes: int  # 0 leaves it to the time that a start takes
    lossy: bool


@dataclass(frozen=True)
class Pace:
    """An estimate of how long trials take."""

    loading: float  # seconds
    requests: int  # that each client sends in a round

    @property
    def trial_seconds(self) -> float:
        return self.loading + self.requests * TIMING_SECONDS

    def trials_in(self, minutes: int) -> int:
        return max(0, int((60 * minutes - on_host.restore_seconds(self.loading)) / self.trial_seconds))

    def minutes_for(self, trials: int) -> int:
        return math.ceil((on_host.restore_seconds(self.loading) + trials * self.trial_seconds) / 60)


def tune(target: Target, options: TuneOptions, confirm: Confirm, saver: Saver[Recipe] | None) -> None:
    changes = tune_report.show(target, trials_of(target, options, confirm), with_lines=not saver)
    if saver and (changes or target.entry.overrides):
        target.use(with_changes(target.entry, changes))
        saver.require_savable([target.entry])
        Run(target, Options()).run()
        summary.show(target, brief=True, first_key=None, saver=saver)


def trials_of(target: Target, options: TuneOptions, confirm: Confirm) -> list[on_host.Trial]:
    """Return the trials of a new job, or of an earlier run's if that is still running or nobody has seen its end."""
    facts = control.probe_own_service(target)
    host_jobs = Jobs(target)
    command = target.service.engine.command(paths_of(target.plans)).argv
    earlier = target.jobs.get(NAME)
    purpose = digest(command, options.clients, options.lengths, options.lossy)
    trials: list[on_host.Trial]
    if earlier and earlier["purpose"] == purpose and "value" in earlier["result"] and not earlier["seen"]:
        target.emit(Note("an earlier run's tuning has ended, and these are its results; to tune anew, run this again"))
        trials = earlier["result"]["value"]
    elif earlier and earlier["running"]:
        if earlier["purpose"] != purpose:
            fix = "give the same ones to attach to it, or end it: {inv} cancel"
            raise Failure("the host is being tuned, with other flags or settings", fix, code=LOCKED)
        target.session.lock()
        host_jobs.attach(NAME, earlier)
        trials = watch(target, host_jobs)
    else:
        job = job_for(target, options, confirm)
        target.session.lock()
        if control.probe_own_service(target)["release"] != facts["release"] or host_jobs.unfinished():
            raise Failure("another run has changed the server meanwhile", code=NEEDS_PERSON)
        host_jobs.start(NAME, job, purpose=purpose, if_killed=call(trial.abandon, target.service.server))
        trials = watch(target, host_jobs)
    target.session.as_root(call(jobs.mark_seen, target.host.instance, NAME))
    return trials


def watch(target: Target, host_jobs: Jobs) -> list[on_host.Trial]:
    """Wait for the trials. After a kill or a power cut the host starts the server by itself, so wait for its answer."""
    try:
        return list(host_jobs.finish(NAME))
    except Failure as failure:
        if failure.code == UNREACHABLE:
            raise
        report = target.session.as_root(call(jobs.report, host_jobs.instance, NAME))
        if report["result"]:  # the job ended by itself
            raise
    control.service(target, "start")
    raise Failure("tuning was cut short; the server that was there is back, and answers")


def require_server(target: Target) -> None:
    """Require that the server runs these very settings, since the trials are made from them."""
    facts = target.service_facts
    refuse_other_settings(target)
    if not facts["process"]:
        raise Failure("the server is not running", "{inv} provision", code=NEEDS_PERSON)
    if not (facts["release"] and not facts["release"]["by_hand"] and target.plans[target.service.name].identity):
        fix = "give the settings that it runs with ({inv} export prints them), or bring it to these: {inv} provision"
        lines = list(differences(target).values())
        raise Failure("the server is not the one that these settings make", fix, lines, NEEDS_PERSON)


def load_seconds(target: Target) -> tuple[float, str]:
    """Return how long the server takes to start, and how that is known."""
    if seconds := target.session.ask(call(on_host.last_load, target.service.server)):
        return seconds, "the last load took"
    files = records.model_of(target.service_facts["release"])["files"]
    return 5 + sum(file["size"] or 0 for file in files.values()) / SLOW_DISK, "by the model's size a load may take"


def job_for(target: Target, options: TuneOptions, confirm: Confirm) -> Job:
    require_server(target)
    engine = target.service.engine
    server = target.service.server
    if engine.task() != "chat":
        raise Failure(f"tune times chat answers, and this model is for {engine.task()}", code=USAGE)
    context = getattr(engine.serve, "max_context", None) or math.inf
    if options.lengths["prompt_tokens"] + options.lengths["output_tokens"] >= context:
        message = f"such a prompt and answer do not fit in serve.max_context, which is {context}"
        raise Failure(message, "lower --prompt-tokens or --output-tokens", code=USAGE)
    clients = options.clients or engine.slots()
    space = Candidates(target, clients, options.lossy)
    load: Load = {"clients": clients, "requests": space.tuning.requests, **options.lengths}
    candidates = space.all()
    if len(candidates) < 2:
        raise Failure(f"the recipe {target.host.recipe} has nothing to vary here", code=USAGE)

    loading, basis = load_seconds(target)
    pace = Pace(loading, load["requests"])
    minutes = options.minutes or max(USUAL_MINUTES, pace.minutes_for(USUAL_TRIALS))
    count = pace.trials_in(minutes)
    outlook = f"{basis} {duration(loading)}, so {minutes} min allow about {count} trials"
    if count < FEWEST_TRIALS:
        fix = f"add --minutes {pace.minutes_for(FEWEST_TRIALS)}, or more"
        raise Failure(f"{outlook}, and {FEWEST_TRIALS} are the fewest", fix, code=USAGE)
    target.emit(Note(f"{outlook}, with {clients} requests at once"))
    require_consent(confirm, f"Take {target.entry.name} out of service for up to {minutes} min?", "nothing was tried")
    times: on_host.Times = {"allowed": 60 * minutes, "loading": loading, "compiling": space.tuning.compile_seconds}
    return Job(call(on_host.run, server, candidates, load, times), root=True, stoppable=False)
