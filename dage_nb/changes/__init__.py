"""Follows a change from an agent's copy into the user's files, and out of them again.

`copies` gives an agent its copy, and `copy_work` reads its `change_set` from there. `landing`
merges that into the files and appends to the `ledger`. `fate` says what has become of it since, and
`undo` and `commits` act on that. The rest of the program uses all of these through `workspace`.
"""
