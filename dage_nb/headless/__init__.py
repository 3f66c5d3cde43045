"""Runs a whole notebook in a kernel of its own, for the command and for replays."""

from dage_nb.flow.schemas import import_jsonschema

import_jsonschema()  # before nbclient does, slowly
