"""Callbacks that send a run's settings and metrics to Weights & Biases, to MLflow, or to a file.

python examples/tracker.py [wandb|mlflow|file] [STEPS]

Each connects in `on_start`, so it also suits `reproduce(..., callbacks=[WandB()])`, where every run is a process
of its own. A run that is continued goes on under the same entry. WANDB_MODE=offline keeps W&B on this machine.
"""

import json
import sys
import uuid

import tf2rl_ports


class Tracker(tf2rl_ports.Callback):
    def log(self, metrics: dict[str, float], step: int) -> None:
        raise NotImplementedError

    def on_episode(self, run: tf2rl_ports.Run, episode: tf2rl_ports.Episode) -> None:
        # `run.metrics` has the latest value of each of the run's tags.
        self.log({**run.metrics, "episode/return": episode.score}, run.agent_steps)

    def on_evaluation(self, run: tf2rl_ports.Run, evaluation: tf2rl_ports.Evaluation) -> None:
        self.log({"evaluation/return": evaluation.mean_return}, run.agent_steps)


class WandB(Tracker):
    def on_start(self, run: tf2rl_ports.Run) -> None:
        import wandb

        self.entry = wandb.init(project="tf2rl_ports", name=run.folder.name, id=run_id(run), resume="allow")
        self.entry.config.update(run.config.bindings(), allow_val_change=True)
        # W&B's own step may never go back, as a run's does when it continues after a crash.
        self.entry.define_metric("*", step_metric="agent_steps")

    def log(self, metrics: dict[str, float], step: int) -> None:
        self.entry.log({**metrics, "agent_steps": step})

    def on_end(self, run: tf2rl_ports.Run) -> None:
        self.entry.finish()


class MLflow(Tracker):
    def on_start(self, run: tf2rl_ports.Run) -> None:
        import mlflow

        mlflow.set_experiment("tf2rl_ports")
        earlier = mlflow.search_runs(filter_string=f"tags.run = '{run_id(run)}'", output_format="list")
        if earlier:
            mlflow.start_run(earlier[0].info.run_id)
        else:
            mlflow.start_run(run_name=run.folder.name, tags={"run": run_id(run)})
            mlflow.log_params(run.config.bindings())  # Once, since MLflow lets no parameter change.

    def log(self, metrics: dict[str, float], step: int) -> None:
        import mlflow

        mlflow.log_metrics(metrics, step=step)

    def on_end(self, run: tf2rl_ports.Run) -> None:
        import mlflow

        mlflow.end_run()


class JsonLines(Tracker):
    def on_start(self, run: tf2rl_ports.Run) -> None:
        self.path = run.folder / "tracked.jsonl"
        self.log(run.config.bindings(), run.agent_steps)

    def log(self, metrics: dict, step: int) -> None:
        with self.path.open("a") as file:
            print(json.dumps({"step": step, **metrics}), file=file)


def run_id(run: tf2rl_ports.Run) -> str:
    """Kept in the run's folder, so that a new run at the same path gets another."""
    path = run.folder / "tracker_id"
    if not path.exists():
        path.write_text(uuid.uuid4().hex)
    return path.read_text()


def main(tracker: str = "file", steps: int | str = 40_000) -> None:
    callback = {"wandb": WandB, "mlflow": MLflow, "file": JsonLines}[tracker]()
    tf2rl_ports.train("dqn/cartpole_corrected", out="runs/tracked", steps=int(steps), callbacks=[callback])


if __name__ == "__main__":
    main(*sys.argv[1:])
