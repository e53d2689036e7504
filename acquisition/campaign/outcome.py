"""How a campaign or a walk-through ended, in the words of its dataset's judgement."""

from ...labelling.curation.judgement import judge
from ..engine.control import Ending, Outcome
from ..engine.run import Run


def run_outcome(run: Run, cause: str = "", ending: Ending = "incomplete") -> Outcome:
    """`cause` and `ending` are the run's own account, which counts only if the dataset is not complete."""
    run.store.flush()
    judgement = judge(run.store.metadata)
    if judgement.complete:
        return Outcome("complete", judgement.line)
    missing = {table.name: table.counts.missing for table in judgement.tables if table.counts.missing}
    return Outcome(ending, cause or judgement.line, missing)
