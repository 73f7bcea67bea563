"""Each change to the records, made through a real server and shown on its dashboard."""

import pytest

from medagentrx import InputError, Study
from tests.records.ward import BAD, GOOD, SAID, Ward, hurting, traces
from tests.server.dashboard.hosting import hosted, text_of
from tests.server.servers import Served, in_process
from tests.support import META, run


def test_every_change_is_a_route_and_the_server_follows_it(tmp_path):
    ward = Ward(tmp_path / "study")
    served, gone = Served(ward.ledger), ward.locked["row_id"].iloc[0]
    with (
        served.closing,
        in_process(ward.plan, "--pad", 0) as process,
        Study.open(process.url, token=served.tokens["supervisor"]) as study,
        Study.open(process.url, token=served.tokens["agent"]) as agent,
    ):
        ward.study = study
        agent.submit(candidate=BAD(ward.everyone), model_meta=META)
        assert ward.check(BAD).verdict == "FAILED"
        table = ward.arrivals()
        renamed = table.rename(columns={"sex": "gender_code"})
        assert study.add_data(renamed.assign(y_true=None), rename={"gender_code": "sex"}).waits
        assert study.update_data(table[["row_id", "y_true"]], dry_run=True).entry is None
        assert study.update_data(table[["row_id", "y_true"]]).filled == 500
        assert study.update_data(hurting(ward.sealed, BAD, 15), **SAID).corrected == 15
        study.retract_data(1, **SAID)
        remote = ("--url", process.url, "--token", served.tokens["supervisor"])
        assert "Erased 1 row" in run("data", "erase", gone, "--reason", "Withdrew.", *remote).out
        assert study.list_data() == Study.open(ward.plan).list_data()
        assert "retracted" in run("data", "list", *remote).out
        for act in (agent.list_data, lambda: agent.erase_data(ward.locked["row_id"].iloc[1], **SAID)):
            with pytest.raises(InputError, match="agent"):
                act()
        with pytest.raises(InputError, match="is not in the study"):
            study.update_data(table[["row_id", "y_true"]], **SAID)
        agent.submit(candidate=GOOD(ward.everyone), model_meta=META)
        assert ward.entries("look")[-1]["inputs"]["test_set"]["version"]["used"] == len(ward.locked) - 1
    with hosted(ward.ledger) as client:
        said = text_of(client.get("/dashboard/patients"))
    for change in ("500 outcomes filled in", "15 outcomes corrected", "a batch retracted", "gender_code"):
        assert change in said
    assert traces(ward.folder, gone) == [] and ward.replays()
