"""The sentences that explain a result. The terminal, the report, the card and the dashboard all use these.

They are worked out from a result's recorded figures, and decide nothing: no verdict depends on them.
"""
