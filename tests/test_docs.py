"""The manual, held against the product."""

import ast
import contextlib
import functools
import re
import runpy
import shlex

import pytest

import tf2rl_ports
from tests.support import ROOT, bindings_for
from tf2rl_ports import agents
from tf2rl_ports.cli.arguments import one_flag_per_binding
from tf2rl_ports.cli.main import build_parser, main
from tf2rl_ports.training.configure import read_target
from tf2rl_ports.training.presets import find_preset, find_pretrained
from tf2rl_ports.training.registry import PORTS, get_port

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
EACH = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "write_settings_tables.py"))
PORT = "|".join(PORTS)
SHARED_PAGES = {
    "paac": "a3c",
    "sac": "sac_td3",
    "td3": "sac_td3",
    "nav_a3c": "navigation",
    "nav_dqn": "navigation",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = [re.search(r"(?:^|/|  )tf2rl-ports (.*)", line) for line in lines]
    return [shlex.split(each[1], comments=True) for each in found if each and '"${' not in each[1]]


def exists(target, anchor):
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def settings_of(port):
    return {row[0].strip("`*") for row in SCRIPT["rows_of"](get_port(port).settings_type)}


@EACH
def test_its_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not exists(page.parent / link[0] if link[0] else page, link[1])] == []


def test_the_pages_that_code_and_notebooks_name_exist():
    folders = ("tf2rl_ports", "gin", "examples", "scripts", "benchmarks", "notebooks")
    files = [path for name in folders for path in (ROOT / name).rglob("*")]
    text = "".join(path.read_text("utf-8") for path in files if path.suffix in (".py", ".gin", ".ipynb"))
    links = re.findall(r"\b(docs/\w+\.md)#?([\w-]*)", text)
    assert links and [link for link in links if not exists(ROOT / link[0], link[1])] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_page_of_settings_is_current():
    assert SCRIPT["PAGE"].read_text("utf-8") == SCRIPT["page"](), "Run scripts/write_settings_tables.py"


@EACH
def test_its_commands_have_real_flags_presets_and_settings(page):
    for words in commands(page):
        build_parser().parse_args(one_flag_per_binding(words))
        for word in words:
            if re.fullmatch(rf"({PORT})/\w+", word):
                assert find_preset(word), word
            elif word.startswith("pretrained:"):
                assert find_pretrained(word)
            elif binding := re.match(rf"({PORT})\.(\w+) ?=", word):
                assert binding[2] in settings_of(binding[1]), word


def test_the_bindings_that_fix_an_origins_quirks_are_accepted():
    for page in {SHARED_PAGES.get(port, port) for port in PORTS}:
        ports = [port for port in PORTS if SHARED_PAGES.get(port, port) == page]
        last_cells = re.findall(r"([^|]*)\|$", (DOCS / f"{page}.md").read_text("utf-8"), re.MULTILINE)
        fixes = re.findall(r"`(?:(\w+)\.)?(\w+) = ([^`]+)`", "\n".join(last_cells))
        assert fixes, page
        bindings = {port: [] for port in ports}
        for owner, name, value in fixes:
            setting = f"{owner}.{name}" if owner and owner not in PORTS else name
            port = next((port for port in ports if setting in settings_of(port)), None)
            assert port, f"{page}.md: {setting}"
            bindings[port].append(f"{owner or port}.{name} = {value}")
        for port in ports:
            read_target(f"{port}/origin", bindings=bindings[port]).config({})


@EACH
def test_its_python_uses_public_names_that_exist(page):
    for node in ast.walk(ast.parse("".join(blocks(page, "python")))):
        match node:
            case ast.Attribute(ast.Name("tf2rl_ports"), name):
                assert name in tf2rl_ports.__all__
            case ast.ImportFrom("tf2rl_ports.agents", names):
                assert {each.name for each in names} <= set(agents.__all__)


@pytest.mark.parametrize("name", ["README.md", "docs/python.md", "docs/evaluation.md"])
def test_its_python_runs(name, tmp_path, monkeypatch):
    def short(target, *, bindings=(), steps=None, **options):
        small = bindings_for(
            "dqn", hot_start=7, train_freq=1, n_step=1, num_eval_episodes=0, execution="eager"
        )
        run = train(target, bindings=[*bindings, *small, "dqn.eval_max_steps = 2"], steps=8, **options)
        assert run.updates > 0
        return run

    train = tf2rl_ports.train
    monkeypatch.setattr(tf2rl_ports, "train", short)
    with contextlib.chdir(tmp_path):
        exec("".join(blocks(ROOT / name, "python")), {"__name__": "__main__"})


@pytest.mark.slow
def test_the_first_steps_run_as_written(tmp_path):
    with contextlib.chdir(tmp_path):
        assert {main(words) for words in commands(DOCS / "getting_started.md")} == {0}


@pytest.mark.slow
def test_the_guides_tensor_environment_is_learnt(tmp_path):
    names = {"__name__": "__main__"}
    with contextlib.chdir(tmp_path):
        exec("".join(blocks(DOCS / "tensor_envs.md", "python")), names)
        assert tf2rl_ports.evaluate(names["run"]).mean_return > 0.9
