"""Works out tags from other tags: an expression, and perhaps its mean, rate or total over time.

calculator    which tags a sample or a timer changes, and in what order
calculation   one tag's expression, and whether its result is an event
feed          gives the results to the tag's figure, each at the time that it was taken
timeline      says when that was
over_time     the figures: a total and `heldFor`, and in `rolling` a mean, an extreme and a rate
counting      the total of a counter
"""
