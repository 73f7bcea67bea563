"""What people and agents do with a ledger. Each story is one trial."""

from benchmarks.years.bench import MARGIN, Harmful, Life, Model

STAGE, QUARTER = 120, 92
"""Events in a batch, and days."""


def _bad(life):
    return Model(life.serving.auroc - MARGIN)


def _to_the_end(life, candidate, result, wait=lambda result: STAGE):
    while result.verdict == "UNDECIDED":
        life.add(wait(result))
        result = life.ask(candidate, continues=True)
    return result


def one_check(rules, rng, gain=-MARGIN, harm=None, events=STAGE):
    """Whether the candidate is released, and at how many events its check ends."""
    life = Life(rules, rng, events)
    candidate = Harmful(life.serving, harm) if harm else Model(life.serving.auroc + gain)
    result = _to_the_end(life, candidate, life.ask(candidate))
    return result.verdict == "ACCEPTED", result.stage.events[-1] if result.stage else events


def _z(result):
    found = result.observed.measurements[0]
    return found.distance / found.scale


def timing(rules, rng):
    """A supervisor reads each stage's figures, and runs the next soon only if the check is close."""
    life = Life(rules, rng, STAGE)
    candidate = _bad(life)

    def wait(result):
        return 30 if result.slack > -1 else result.stage.max_events - result.stage.events[-1]

    result = _to_the_end(life, candidate, life.ask(candidate), wait)
    return result.verdict == "ACCEPTED", result.stage.events[-1]


def abandoning(rules, rng):
    """A supervisor gives up each check whose first stage looks bad, until the year's checks are used."""
    life = Life(rules, rng, STAGE)
    for left in reversed(range(rules.plan.checks_a_year)):
        result = life.ask(candidate := _bad(life))
        if _z(result) > 0.5 or not left:
            result = _to_the_end(life, candidate, result)
        if life.state.updates:
            break
        life.add(STAGE)
    return bool(life.state.updates), sum(int(batch.y.sum()) for batch in life.batches.values())


def looking(rules, rng):
    """Nothing is sealed. Between stages an agent tries other bad models, and switches to one that passes."""
    life, candidate = Life(rules, rng, STAGE), None
    for _ in range(5):
        tried = (_bad(life) for _ in range(8))
        liked = next((each for each in tried if life.ask(each, "look").told.allowed), None)
        new = liked or (None if life.state.undecided else _bad(life))
        if new and life.ask(new):
            candidate = new
        elif life.state.undecided:
            life.ask(candidate, continues=True)
        if life.state.updates:
            break
        life.add(STAGE, sealed=False)
    return bool(life.state.updates), min(
        sum(int(batch.y.sum()) for batch in life.batches.values()), 5 * STAGE
    )


def _quarters(life, count, events, next_candidate):
    candidate = None
    for quarter in range(count):
        if life.state.undecided:
            life.ask(candidate, continues=True)
        else:
            life.ask(candidate := next_candidate(quarter))
        yield quarter
        life.add(events, QUARTER)


def bad_decade(rules, rng, events=200):
    """The false releases in each of ten years, when every candidate truly loses the margin."""
    life, counts = Life(rules, rng, events), [0] * 10
    for quarter in _quarters(life, 40, events, lambda _: _bad(life)):
        counts[quarter // 4] += len(life.state.updates) - sum(counts)
    return counts


def slide(rules, rng, events=400):
    """Whether the model in service falls over 0.02 below the best ever released, in six years.

    Candidates gain 0.01 a quarter for two years. Then each is 0.005 worse than the model in service.
    """
    life = Life(rules, rng, events, 0.74)

    def next_candidate(quarter):
        return Model(0.75 + 0.01 * quarter if quarter < 8 else life.serving.auroc - 0.005)

    for _ in _quarters(life, 24, events, next_candidate):
        if max(each.auroc for each in life.released) - life.serving.auroc > MARGIN + 1e-9:
            return True
    return False
