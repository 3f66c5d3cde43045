"""What `.dage/` holds about changes, for those who look for it before they import all of that."""

LEDGER = "ledger.jsonl"
LANDING = "landing"  # the record of a merge that is under way
STARTED = "started"  # what agents that work in the workspace itself began with
