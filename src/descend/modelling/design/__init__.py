"""How a file's columns become a model's features, in training and ever after.

For a table, `learn_design` works from the user's `Recipe` and a `Summary` of each column. Its result,
a `TableDesign`, has an encoder for each column that it uses. Those and the interactions are its terms.
A LIBSVM file has a `LibsvmLayout`.
"""
