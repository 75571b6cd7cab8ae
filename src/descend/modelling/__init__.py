"""From a data file to a model, and from a model to predictions and scores.

`fitting.fit_model` and `reading.read_prepared` are the ways in. They take the plain values of `options`,
and print nothing: each line for the user goes to a function that the caller gives. `api.fit` and
`model.Model` are those callers for Python, as `cli` is for the command line.
"""
