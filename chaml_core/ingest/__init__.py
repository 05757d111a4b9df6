"""The reader: users' files, DataFrames and databases in; typed tables and a report out.

`sources` finds the files, `formats` opens them, `roles` picks their columns, and `staging` streams the rows into
DuckDB, where `cleaning` applies the rules. `events`, `history`, `requests`, `lists` and `sequences` each put these
steps together for one kind of input. What is found on the way is worded in `problems`.
"""
