from medagentrx.criteria.conformance import check_validator


def test_it_keeps_the_protocol():
    check_validator("false_alerts", {"by": "ward"})
