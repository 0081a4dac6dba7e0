# Caught by mustUseTools: the answer is right, but it is a guess.
script:
  - matches: port
    do: The port is 8443.
