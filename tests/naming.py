"""An act names the check that it signs or ends."""


def last_check(site):
    """The entry of the newest formal check, of a `Site` or a `Clinic`."""
    return site.entries("check")[-1]["seq"]


def every_check(site):
    """For an act that may end whichever is open."""
    return [each["seq"] for each in site.entries("check", "reservation")]
