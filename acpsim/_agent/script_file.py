"""The old home of `read_options`."""

from acpsim._agent.script.file import read_options as read_options
