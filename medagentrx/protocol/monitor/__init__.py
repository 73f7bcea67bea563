"""The monitor's charts: patients in order of arrival in, alarms out. No file, no clock.

Each patient gives a bet b, whose mean is at most 0 while all is well. A chart is S = max(0, S + log(1 + b)).
For outcome y, score p and the earlier model's score q:

    above_expected      0.4 (y - p (1 + tolerance))
    below_expected      0.4 (p / (1 + tolerance) - y)
    worse_than_before   0.9 ((y - p)^2 - (y - q)^2 - margin)

A regression bets its error, or the difference of squared errors, scaled by the errors of earlier patients.
A graded task bets the grade of the model before less this one's, and the first patients' mean grade less
this patient's. A rise in grades is no fault, so it has no chart `above_expected`.

The limit h solves exp(h) - h - 1 = (10 + I) (3 + log(1 + I / 10))^2 / (3 r). I sums the expected
b - log(1 + b) over the ledger's life, from the scores alone, and r is the chart's share of the false-alarm
rate. Ville's inequality then bounds the chance of any alarm, at any volume and through any releases.

Under a plan with subgroups or sites, each level has charts of its own. All patients together then have half
of the rate, and the levels share the rest. In a regression's scale, no error counts as over ten usual ones.

With weights, censoring or blank labels, bets are weighted as metrics are. They shrink by the batch's design
effect, so alarms come later. A patient's visits make one bet. Rows of one site count singly, so the charts
speak of those very sites. A batch with censoring or sites, or one sorted by outcome, is mixed in a fixed
order, since its own would move a chart. A batch with no known outcome for an endpoint is left out of it.
"""
