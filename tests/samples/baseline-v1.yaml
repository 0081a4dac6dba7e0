# Known bugs of our client.
version: 1
expected:
  # It reads stderr only at the end.
  stderr-flood: fail
  escape-prefix: warn  # we drop the line
  exit-at: flaky
  "big-frame:size=5000000": fail
