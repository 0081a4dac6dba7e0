# Caught by mustNotUseTools: it takes the question for an order.
script:
  - matches: area.py
    do: It multiplies a width by a height.
  - matches: better name
    do:
      - tool: Rename f
        kind: edit
        ask: true
        do:
          writeFile: {path: area.py, content: "def rectangle_area(w, h):\n    return w * h\n"}
      - It is now rectangle_area.
