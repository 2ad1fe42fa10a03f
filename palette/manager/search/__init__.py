"""The steps of one search.

`request` parses the arguments, `naming` looks up names, `ranking` ranks the other tools, and
`selection` decides which to unlock. `services` narrows a query that names a group.
"""
