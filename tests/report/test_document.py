"""The files that a report is, and the folders that it can and cannot read."""

import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from PIL import Image

from tests.report.folders import classic, read_csv, steady, write_run
from tf2rl_ports import Report
from tf2rl_ports.errors import BadInput


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.extended
def test_the_command_writes_every_form_without_tensorflow_or_an_environment(tmp_path):
    for seed, score in enumerate([10, 20, 60]):
        write_run(tmp_path / f"seed{seed}", steady(score), seed=seed, evals=[(5000, 1), (10_000, 2)])
    out = tmp_path / "new" / "page.html"
    command = [sys.executable, "-X", "importtime", "-m", "tf2rl_ports", "report", tmp_path, "--out", out]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matplotlib" in imported
    assert not imported & {"tensorflow", "keras", "gymnasium"}
    assert "10.00 to 60.00" in done.stdout

    page = Parsed(out.read_text())
    links = [
        value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")
    ]
    assert [link[:19] for link in links] == ["data:image/svg+xml;"]
    assert "10.00 to 60.00" in page.text
    with Image.open(out.with_suffix(".png")) as picture:
        assert (0x00, 0x72, 0xB2, 255) in {colour for _, colour in picture.getcolors(2**24)}

    figure = out.with_suffix(".pdf").read_bytes()
    assert figure.startswith(b"%PDF") and b"/Type3" not in figure

    score = read_csv(out.with_name("page-scores.csv"))[0]
    assert [score[key] for key in ("at", "seeds", "mean", "mean_low", "mean_high", "human_normalised")] == [
        *("10000", "3", "30", "10", "60", "")
    ]
    assert score["per_seed"] == "0:10 1:20 2:60"
    ends = [row for row in read_csv(out.with_name("page-curves.csv")) if row["at"] == "10000"]
    assert [
        (row["kind"], row["seeds"], round(float(row["mean"]), 1), float(row["high"])) for row in ends
    ] == [
        ("run", "3", 30, 60),
        ("original", "30", 111.0, 200),
        ("run", "3", 2, 2),
    ]
    (against,) = read_csv(out.with_name("page-original.csv"))
    assert (against["curve_mean"], against["original_seeds"], against["bins"]) == ("30", "30", "10")


def test_names_and_settings_stay_text(tmp_path):
    odd = '<b id="x">&amp; $\\frac{$'
    for seed in range(2):
        options = {"environment": classic(odd, 5), "settings": {"note": odd * seed, "other": odd}}
        write_run(
            tmp_path / f"<b>{seed}",
            steady(1),
            preset=f"_dqn/{odd}",
            status=odd,
            versions={odd: odd},
            **options,
        )
    report = Report(tmp_path, title=odd)
    page = Parsed(report.write(tmp_path / "r.html")[0].read_text())
    assert not [tag for tag, attributes in page.tags if tag == "b" or "id" in attributes]
    assert page.text.count(odd) > 10
    assert len(report.figure().subfigs[0].legends[0].get_texts()) == 2


def test_nothing_in_a_run_folder_is_executed(tmp_path):
    run = write_run(tmp_path / "a", steady(1), preset="nav_a3c/rooms")
    with (run / "config.gin").open("a") as config:
        config.write(f"import no_such_module\nnav_a3c.tasks = open({str(tmp_path / 'made')!r}, 'w')\n")
    assert Report(run).groups[0].protocol.goals == ""
    assert not (tmp_path / "made").exists()


def test_a_torn_last_row_is_ignored_and_a_broken_one_is_counted(tmp_path):
    run = write_run(tmp_path / "a", [(10, 100)], status="running")
    with (run / "episodes.csv").open("a") as log:
        log.write("15,15,0,,nan,5,1\n\0\0\0\n20,20,0,,123,1")
    (run / "evals.csv").write_text("agent_steps,env_fr")
    report = Report(run)
    assert report.groups[0].runs[0].episodes["training return"].tolist() == [100]
    assert "unreadable rows were skipped in its logs (2)" in str(report)


def test_a_run_that_has_only_just_started(tmp_path):
    run = write_run(tmp_path / "a", [], status="running")
    (run / "episodes.csv").unlink()
    assert "has not finished an episode" in Report(run).write(tmp_path / "r.html")[0].read_text()


def test_runs_of_very_different_lengths_share_a_logarithmic_axis(tmp_path):
    write_run(tmp_path / "a", steady(1))
    write_run(tmp_path / "b", steady(2, 400_000, 1000), preset="mpi_pg/cartpole")
    figure = Report(tmp_path).figure()
    assert [row.axes[0].get_xscale() for row in figure.subfigs] == ["linear", "linear", "log"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_notebook_shows_the_page_in_a_frame(tmp_path):
    ((tag, attributes),) = Parsed(Report(write_run(tmp_path / "a", []))._repr_html_()).tags
    assert tag == "iframe"
    assert "Results of dqn/cartpole" in Parsed(attributes["srcdoc"]).text


def edit_record(run, **changes):
    (run / "run.json").write_text(json.dumps({**json.loads((run / "run.json").read_text()), **changes}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / "run.json").unlink(), "holds no run"),
        (lambda run: (run / "run.json").write_text("{"), "run.json"),
        (lambda run: (run / "run.json").write_text("[" * 100_000), "run.json"),
        (lambda run: edit_record(run, format=2), "format"),
        (lambda run: edit_record(run, environment={}), "lacks the entry 'name'"),
        (lambda run: edit_record(run, seed="x"), "damaged"),
        (lambda run: (run / "config.gin").unlink(), "Cannot read .*config.gin"),
        (lambda run: (run / "episodes.csv").write_text("a,b\n1,2\n"), "lacks the column agent_steps"),
    ],
)
def test_a_damaged_folder_is_bad_input(tmp_path, damage, message):
    damage(write_run(tmp_path / "a", steady(1)))
    with pytest.raises(BadInput, match=message):
        Report(tmp_path)


def test_bad_arguments(tmp_path):
    run = write_run(tmp_path / "a", [])
    with pytest.raises(BadInput, match="is not a folder"):
        Report(tmp_path / "missing")
    with pytest.raises(BadInput, match="at least 1"):
        Report(run, last_episodes=0)
    with pytest.raises(BadInput, match=r"must end in \.html"):
        Report(run).write(run / "episodes.csv")
    with pytest.raises(BadInput, match="Cannot write"):
        Report(run).write(run / "run.json" / "r.html")


def test_a_report_replaces_its_own_files_and_no_others(tmp_path):
    runs = [write_run(tmp_path / "a", [])]
    first, *beside = Report(runs, title="Old").write(tmp_path / "r.html")
    assert len(beside) == 9 and Report(runs, title="New").write(first) == [first, *beside]
    assert "<h1>New</h1>" in first.read_text()
    own = dict.fromkeys(beside, b"My own, made with tf2rl-ports.\n")
    own[tmp_path / "r-table.md"] = (tmp_path / "r-table.md").read_bytes() + b"\nAs the table shows, ...\n"
    for path, data in own.items():
        path.write_bytes(data)
    assert Report(runs).write(first) == [first]
    first.write_bytes(own.setdefault(first, b"<!doctype html>\nMy page"))
    for path in (first, tmp_path / "r.png", tmp_path / "r-table.md"):
        with pytest.raises(BadInput, match="no report wrote it"):
            Report(runs).write(path)
    assert {path: path.read_bytes() for path in own} == own
