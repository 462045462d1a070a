"""Builds what a configuration describes, in this process: one attempt at a run, or an agent alone."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import keras

from tf2rl_ports.compute.devices import Devices, advise, choose_devices, describe
from tf2rl_ports.compute.runtime import set_arithmetic
from tf2rl_ports.config import EnvSettings
from tf2rl_ports.envs.player import replay_seconds
from tf2rl_ports.errors import BadInput, Interrupted, logger
from tf2rl_ports.parallel.resources import require_memory
from tf2rl_ports.policy.video import picture_of, require_video
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.named_weights import named_layers
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.run.checkpoints import Checkpoint, Checkpoints
from tf2rl_ports.run.files import storage_errors_named
from tf2rl_ports.run.folder import RunSummary, claimed, existing_record
from tf2rl_ports.run.mirror import Mirror
from tf2rl_ports.run.run import Run
from tf2rl_ports.training import environment
from tf2rl_ports.training.callbacks import Callbacks
from tf2rl_ports.training.configure import StrPath, objects_of_run, read_target
from tf2rl_ports.training.contract import Plan, Port, require_room
from tf2rl_ports.training.job import Job, mirror_record, starting_point
from tf2rl_ports.training.keeping import policy_state, prepare_to_stop
from tf2rl_ports.training.registry import port_of
from tf2rl_ports.training.show import announce_settings
from tf2rl_ports.training.tf1 import Converted
from tf2rl_ports.training.trainer import Trainer
from tf2rl_ports.training.warm_start import WarmStart, with_stored_source

_STORAGE_ADVICE = "Its checkpoints are untouched: mend that, and the same command continues."


def train_here(job: Job, port: Port, imported: Converted | None = None) -> RunSummary:
    """`port` is the one that launched the job, which may have kept something for its trainer.

    With `imported`, the run is only set up and saved.
    """
    settings = job.config.settings
    arithmetic = {"tensor_float_32": settings.tensor_float_32, "deterministic": settings.deterministic}
    set_arithmetic(**arithmetic, one_thread=port.keeps_cores_busy(settings))
    devices = choose_devices(job.devices, settings.gpu_id or 0).executing(settings.execution)
    plan = _checked_plan(port, job)
    callbacks = Callbacks([*(part() for part in settings.callbacks), *job.callbacks])
    objects_of_run[job.out.resolve()] = job.config.objects
    checkpoints = Checkpoints(job.out)
    mirror = Mirror(job.out, job.mirror) if job.mirror else None
    with (
        storage_errors_named(job.out, _STORAGE_ADVICE),
        claimed(job.out),
        claimed(job.mirror) if job.mirror else contextlib.nullcontext(),
    ):
        checkpoint = starting_point(job, checkpoints, mirror)
        record = existing_record(job.out)
        if checkpoint:
            job = with_stored_source(job, checkpoint)
            environment.require_same_environment(plan.spaces, plan.protocol, checkpoint, record)
        if checkpoint and _nothing_left(job, checkpoint, record):
            logger.info("%s is already at step %s: nothing to do.", job.out, f"{checkpoint.steps:,}")
            if mirror:
                mirror.update()
            return RunSummary.read(job.out)
        start = None if checkpoint else imported or WarmStart.read(settings, job.config.trust)
        keras.utils.set_random_seed(derived_seed(settings.seed, "weights"))
        with devices.as_default(), contextlib.closing(port.trainer(settings, plan, devices)) as trainer:
            if checkpoint:
                trainer.schedule.last_eval_step = checkpoint.steps
                with announced("Restoring the run"):
                    weights.load(trainer.policy.model, checkpoint.read("policy")["weights"])
                    state = checkpoint.read("state")
                    trainer.restore(state)
                    callbacks.restore(state.get("callbacks", {}))
            layers = named_layers(trainer.networks()).values() if settings.frozen_layers else None
            if layers is not None and all(each.trainable for each in layers):
                raise BadInput("frozen_layers needs a port that makes its agent with `build_agent`.")
            capture_policy = functools.partial(policy_state, trainer.policy, job.config)
            started_from = start.apply(trainer) if start else checkpoint and record.get("started_from")
            progress = checkpoint.progress if checkpoint else {}
            description = {
                "port": job.config.port,
                "preset": record.get("preset") or job.preset,
                "seed": settings.seed,
                "environment": plan.protocol,
                "devices": devices.names,
                **({"cpu_only": True} if job.devices == "cpu" else {}),
                **mirror_record(job),
                **({"started_from": started_from} if started_from else {}),
            }
            run = Run(
                job.config,
                description,
                progress,
                checkpoints,
                mirror,
                agent=trainer.agent,
                callbacks=() if imported else callbacks.all,
                capture_policy=capture_policy,
                capture_state=lambda: {**trainer.state(), "callbacks": callbacks.state()},
                replay_bytes=plan.replay_bytes,
            )
            if imported:
                run.save_imported(imported.agent_steps)
            else:
                _train(job, plan, trainer, run, devices)
        return RunSummary.read(job.out)


def make_agent(
    target: StrPath | type,
    env: Any = None,
    *,
    seed: int | None = None,
    bindings: str | Sequence[str] = (),
    agent: type | None = None,
    devices: int | str = 1,
    trust: bool = False,
) -> Any:
    """The untrained agent that `train` would start with, for the spaces of `env`, or else of the preset's own.

    `agent` is a subclass to build in place of the stock one. Nothing is written, and `env` is not stepped.
    """
    chosen = read_target(target, bindings=bindings, trust=trust)
    config = environment.with_source_rules(chosen.config({"seed": seed, "agent": agent}))
    port, settings = port_of(config), config.settings
    where = Devices(devices, first_gpu=settings.gpu_id or 0)
    with config.in_gin(), where.as_default():
        spaces = port.plan(settings).spaces if env is None else port.spaces_for(settings, env)
        require_room(port, settings, Plan(spaces, {}, None))
        start = WarmStart.read(settings, config.trust)
        keras.utils.set_random_seed(derived_seed(settings.seed, "weights"))
        built = port.make_agent(settings, spaces, where)
        if start:
            start.give_to(built.holdings.trained_networks(), spaces)
            built.reset_targets()
        return built


def _train(job: Job, plan: Plan, trainer: Trainer, run: Run, devices: Devices) -> None:
    label = job.preset or job.config.port
    with run.live(label, trainer.settings.steps or plan.total_steps):
        start = f"Continuing from step {run.agent_steps:,}" if run.resumed else "Training"
        where = describe(devices, trainer.settings.gpu_id or 0)
        logger.info("%s: %s on %s, in %s, with %s.", start, label, plan.protocol["id"], job.out, where)
        if isinstance(trainer.settings, EnvSettings):
            logger.info("%s", environment.introduction(trainer.settings, plan.spaces, trainer.policy.model))
        advise(devices, job.devices, [tuple(weight.shape) for weight in trainer.policy.model.weights])
        run.notify("on_start")
        if job.config.settings.init_from and not run.resumed:
            run.save()  # From here on, the source is not needed.
        prepare_to_stop(run, trainer.schedule, trainer.settings.steps or plan.total_steps)
        trainer.train(run)
        run.keep_policy_if_due()
        run.deliver_episodes()
        run.save()
        if run.alive() and not run.callback_error:
            trainer.conclude(run)
        run.notify("on_end")
        if run.callback_error:
            raise run.callback_error
        if run.stop_signal:
            step = f"{run.agent_steps:,}"
            logger.info("Saved at step %s in %s. The same command continues.", step, job.out)
            raise Interrupted(run.stop_signal)


def _checked_plan(port: Port, job: Job) -> Plan:
    settings = job.config.settings
    plan = port.plan(settings)
    announce_settings(job.config, plan)
    environment.warn_of_environment(job.config, port, plan.protocol)
    require_memory(plan.replay_bytes, "The stored transitions", f"{job.config.owner}.{plan.replay_setting}")
    require_room(port, settings, plan)
    replay_seconds()  # A bad value is refused now, and not at the first resume.
    if settings.eval_video:
        require_video(".mp4")
        with contextlib.closing(port.make_env(settings, render=True)) as env:
            env.reset(seed=0)
            picture_of(env)
    out, mirror = job.out.resolve(), job.mirror and job.mirror.resolve()
    if mirror and (out.is_relative_to(mirror) or mirror.is_relative_to(out)):
        raise BadInput(f"The mirror {job.mirror} and the run folder {job.out} must not lie in one another.")
    return plan


def _nothing_left(job: Job, checkpoint: Checkpoint, record: dict) -> bool:
    if record.get("status") != "finished" or record.get("agent_steps") != checkpoint.steps:
        return False
    # With the same goal as then, a run that a callback stopped early is finished too.
    steps, at_return = job.config.settings.steps, job.config.settings.stop_at_return
    same_goal = (checkpoint.setting("steps"), checkpoint.setting("stop_at_return")) == (steps, at_return)
    return same_goal or (steps is not None and checkpoint.steps >= steps)
