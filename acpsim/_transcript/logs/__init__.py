"""Reads logs as editors and tools write them.

`scanning` finds the JSON in a text, and `records` the messages in that JSON, each with the words
around it. `marks` learns which side those words stand for, and `speakers` decides where there are
none. `reader` joins these steps.
"""
