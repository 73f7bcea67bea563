def flat(estimate):
    """Its numbers by name, since `pytest.approx` takes no tuple inside a mapping."""
    down, up = estimate.reach
    return vars(estimate) | {"reach": down, "reach up": up}
