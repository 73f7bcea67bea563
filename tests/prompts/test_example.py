"""The example of an optimiser."""

import sys

from examples import tune_prompt
from tests.prompts.mock import serving

BETTER = "Read what the note says of the finding."


def model(text):
    """It reads the note rightly only once it is told to."""
    if "Write a better instruction" in text:
        return BETTER
    finding = text.partition("Does the patient have ")[2].partition("?")[0]
    right = next(a for a, said in tune_prompt.PHRASES.items() if any(s.format(finding) in text for s in said))
    return right if BETTER in text or len(text) % 2 else "yes"


def test_the_optimisers_prompt_is_verified(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with serving(model) as server:
        given = f"--out {tmp_path} --endpoint {server.url} --model small --calls 80"
        monkeypatch.setattr(sys, "argv", ["tune_prompt", *given.split()])
        tune_prompt.main()
    assert "Verified: v2" in capsys.readouterr().out
