import runpy
import sys
from pathlib import Path

from medagentrx.protocol.answers.noise import NoiseKey
from tests.models.sandboxes import needs_sandbox
from tests.support import run

EXAMPLE = Path(__file__).parents[2] / "examples/score_loop.py"


@needs_sandbox
def test_the_example_loop_runs_under_the_validators_with_supervised_refits(tmp_path, monkeypatch, capsys):
    example = runpy.run_path(str(EXAMPLE))["main"].__globals__

    def in_this_process(*arguments, capture=False):
        ran = run(*arguments)
        assert ran.code == 0, ran.err
        return ran.out

    # The search's fastest model stands for them all.
    example["propose"] = lambda rng: ("logistic", example["pipeline"](example["LogisticRegression"]()))
    example["medagentrx"] = in_this_process
    key = NoiseKey.new(0)  # a random one can turn the only answer into a no
    monkeypatch.setattr(NoiseKey, "new", lambda seed: key)
    monkeypatch.setattr(
        sys, "argv", ["score_loop.py", "--out", str(tmp_path), "--validators", "--looks", "1"]
    )
    example["main"]()
    said = capsys.readouterr().out
    assert "on the sealed set: ACCEPTED" in said
    assert said.count("  honest_eval.") == 5 and "multi_calibration" in said and "dist_shift" in said
    assert '"supervised"' in (tmp_path / "ledger.jsonl").read_text().splitlines()[-1]
