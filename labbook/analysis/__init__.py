"""From rows to numbers: columns, samples and units, tests, summary tables.

Runs and their names:   snapshot, columns, subjects, where, selection
Samples:                units, splits
Arithmetic:             ranktests, effects
`labbook stats`:        comparisons and correlation, by way of design, with cautions and advice,
                        give findings, which present lays out
`labbook table`:        summary, which pivot lays out
`ls`, `diff`, `sql`:    frame, listing, overview, sql
Shared phrases:         wording
"""
