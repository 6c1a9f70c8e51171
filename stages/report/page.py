"""The report: one HTML file that needs no network."""

import base64
import hashlib
from importlib.metadata import distribution
from pathlib import Path

import jinja2
import polars as pl
from markupsafe import Markup
from pydantic import BaseModel

from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import now
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.evaluation import EVALUATION_NAME, Evaluated
from switchpoint.schemas.model import Model
from switchpoint.schemas.policy import POLICY_NAME, Tacit
from switchpoint.schemas.tables import all_tables
from switchpoint.schemas.text import safe
from switchpoint.schemas.thresholds import THRESHOLDS
from switchpoint.stages.evaluate import load_evaluation
from switchpoint.stages.evaluation.policies import current_policy
from switchpoint.stages.fit import MODEL_NAME, load_model
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.records import load
from switchpoint.stages.report import collection, fitted, verdict
from switchpoint.stages.report.browser import browser, pack
from switchpoint.stages.report.parts import Section
from switchpoint.stages.stamps import stamp
from switchpoint.stages.thresholds import load_thresholds
from switchpoint.stages.training_set import TrainingSet, assemble, read_pairs, recipe_of
from switchpoint.storage.database import Connection

REPORT_NAME = "report.html"
MOST_BYTES = 9_500_000

_LAST = "report.json"
_HERE = Path(__file__).parent
_CHART_JS = "chartkick/django/static/chartkick/Chart.bundle.js"


class Report(BaseModel):
    path: str
    bytes: int
    pairs: int
    pairs_with_trajectories: int


def report(
    config: ProjectLike = None, *, out: str | Path | None = None, trajectories: bool = True
) -> Report:
    """Write the report into the lake, or to `out`. It calls no model.

    With `trajectories=False` it holds no task's id or prompt and nothing that a model wrote.
    """
    project = Project.open(config)
    if not project.lake.exists():
        raise UserError(
            f"{project.lake}: there is no lake to report on; `switchpoint run` makes one"
        )
    setup, model = project.sync(), load_model(project)
    evaluated = load_evaluation(project)
    with project.connect() as con:
        pairs = read_pairs(con, None, setup.teacher_version)
        fresh = assemble(con, recipe_of(project.config))
        sections = [
            collection.pairs_section(con, pairs, fresh.manifest.counts),
            collection.spend_section(con),
            collection.windows_section(pairs, fresh.records),
            *_model_sections(project, model, fresh, pairs),
        ]
        closing = _closing_sections(project, evaluated)
        content = {
            "setup": setup,
            "simulated": (setup.cheap_model or "").startswith("simulated-"),
            "written": now(),
            "snapshot": model and model.snapshot,
            "headline": verdict.headline(evaluated),
            "tiles": [*collection.headline_tiles(con, pairs), *closing[-1].tiles[:1]],
            "pairs": len(pairs),
            "sections": sections,
            "closing": closing,
            "browser": None,
            "alpha": _alpha(project, model),
            **_assets([*sections, *closing]),
        }
        page, detailed = _render(content), 0
        if trajectories and len(pairs):
            found = browser(con, pairs, model, MOST_BYTES - len(page))
            page, detailed = _render(content | {"browser": found}), found.detailed
        path = _write(project, page, out)
        done = Report(
            path=path, bytes=len(page), pairs=len(pairs), pairs_with_trajectories=detailed
        )
        if out is None and trajectories:
            last = {"inputs": _inputs(project, con), "report": done}
            project.lake.write(_LAST, jsontext.dumps(last))
    return done


def refresh(project: Project) -> Report:
    """The lake's report, written anew unless it already shows all that the lake holds."""
    last = jsontext.loads(project.lake.read(_LAST) or b"{}")
    if last and last["inputs"] == _inputs(project, project.connect()):
        return Report(**last["report"])
    return report(project)


def _inputs(project: Project, con: Connection) -> str:
    documents = (MODEL_NAME, POLICY_NAME, EVALUATION_NAME, THRESHOLDS, REPORT_NAME)
    return stamp(project, con, sorted(all_tables().keys() - {"runs"}), documents)


def _model_sections(
    project: Project, model: Model | None, fresh: TrainingSet, pairs: pl.DataFrame
) -> list[Section]:
    if model is None or model.snapshot is None:
        return [
            Section("model", "Model", "No model has been fitted yet. `switchpoint fit` fits one.")
        ]
    training = load(project, model.snapshot)
    return [
        fitted.model_section(model, training, stale=training.manifest.hash != fresh.manifest.hash),
        fitted.checks_section(model, training, pairs),
    ]


def _closing_sections(project: Project, evaluated: Evaluated | None) -> list[Section]:
    thresholds = load_thresholds(project)
    delegation = (
        [verdict.delegation_section(thresholds)] if thresholds and thresholds.points else []
    )
    return [*delegation, verdict.verdict_section(evaluated)]


def _alpha(project: Project, model: Model | None) -> float | None:
    """The frozen policy's threshold on q, if it follows this very model."""
    policy = current_policy(project)
    if policy and model and isinstance(rule := policy.rule, Tacit):
        same = all(getattr(rule, n) == getattr(model, n) for n in ("w", "gamma", "beta", "s"))
        return rule.alpha if same else None
    return None


def _assets(sections: list[Section]) -> jsontext.Json:
    """The styles, scripts and figures, and a policy under which the page runs nothing else."""
    library = Path(str(distribution("chartkick").locate_file(_CHART_JS))).read_bytes()
    script = "".join(
        (_HERE / name).read_text(encoding="utf-8") for name in ("page.js", "browser.js")
    )
    hashes = (
        base64.b64encode(hashlib.sha256(s).digest()).decode() for s in (script.encode(), library)
    )
    figures = {
        f"{section.id}-{number}": panel.chart
        for section in sections
        for number, panel in enumerate(section.panels, 1)
        if panel.chart
    }
    return {
        "style": Markup((_HERE / "page.css").read_text(encoding="utf-8")),
        "script": Markup(script),
        "script_hashes": list(hashes),
        "library": pack(library),
        "figures": pack(jsontext.dumps(figures)),
    }


def _render(content: jsontext.Json) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else safe(value),
    )
    return environment.get_template("page.html").render(content).encode()


def _write(project: Project, page: bytes, out: str | Path | None) -> str:
    if out is None:
        project.lake.write(REPORT_NAME, page)
        return project.lake.path(REPORT_NAME)
    path = Path(out).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(page)
    return str(path)
