"""An MCP client and an Optuna search, against a served guard of each task that has several columns."""

import asyncio

import optuna
import pytest

from medagentrx.audit.replay import replay
from medagentrx.guard import Validation
from tests.outcomes import WORLDS
from tests.server.servers import in_thread
from tests.server.test_mcp import client_of
from tests.support import META


@pytest.fixture(params=["two horizons", "multiclass", "multilabel"])
def served(request, tmp_path):
    world = WORLDS[request.param]
    site = world.site(tmp_path / "site", world.cohort(4000))
    with in_thread(site, seed=0) as served:
        served.world, served.site, served.folder = world, site, tmp_path
        served.own = world.cohort(2000, seed=9, prefix="v")
        yield served


def test_an_mcp_client_hears_no_then_yes_and_pays_nothing_for_a_missing_column(served):
    world, table, folder = served.world, served.site.table, served.folder
    served.own.to_csv(folder / "own.csv", index=False)
    for name, blur in (("bad", 3), ("good", 0)):
        world.scores(table, blur).to_csv(folder / f"{name}.csv", index=False)
        world.scores(served.own, blur).to_csv(folder / f"own-{name}.csv", index=False)
    *kept, lacking = world.scores(table, 0)
    world.scores(table, 0)[kept].to_csv(folder / "short.csv", index=False)

    async def calls():
        async with client_of(served) as client:

            async def submit(name, own):
                given = {"candidate": f"{name}.csv", "model_meta": META, "validation_previous": "own.csv"}
                return await client.call_tool("submit", given | {"validation_candidate": f"own-{own}.csv"})

            return await submit("short", "good"), await submit("bad", "bad"), await submit("good", "good")

    short, *answers = asyncio.run(calls())
    assert short.is_error and lacking in short.content[0].text
    told = [each.structured_content for each in answers]
    assert [(each["allowed"], each["looks_remaining"]) for each in told] == [(False, 19), (True, 18)]
    assert replay(served.site.ledger).looks == 2


def test_optuna_spends_looks_on_its_records_and_the_last_is_released(served):
    world, site, guard, told = served.world, served.site, served.guard(), []

    def objective(trial):
        """How far the scores are from the true risks, on the agent's own rows."""
        ours, truth = (
            world.scores(served.own, b).iloc[:, 1:] for b in (trial.suggest_float("blur", 0, 3), 0)
        )
        return float(((ours - truth) ** 2).to_numpy().mean())

    def look_at_a_record(study, trial):
        if trial.number == study.best_trial.number:
            ours, own = (world.scores(rows, trial.params["blur"]) for rows in (site.table, served.own))
            told.append(guard.submit(ours, META, validation=Validation(own, served.own)).allowed)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({"blur": 3})
    study.optimize(objective, n_trials=25, callbacks=[look_at_a_record])
    assert (told[0], told[-1]) == (False, True)
    assert site.check(world.scores(site.table, study.best_params["blur"])).verdict == "ACCEPTED"
    replayed = replay(site.ledger)
    assert (replayed.looks, replayed.checks) == (len(told), 1)
