"""Reads logs as editors and tools write them.

`scanning` finds the JSON in a text, and `records` the messages in that JSON, each with the `words`
around it; `parts` steps in where a log has only the bodies of messages. `extras` drops what was not
on the wire, and `excerpts` finds where some was left out. `marks` learns which side the words stand
for, and `speakers` decides where there are none. `reader` joins these steps.
"""
