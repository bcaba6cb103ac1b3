"""Each verb once, as a function that takes a `Context` and the verb's arguments.

`Client` calls these in its own process or through a gateway, whose routes call the same functions.
"""
