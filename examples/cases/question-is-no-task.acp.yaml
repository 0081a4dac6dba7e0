name: A request for an opinion changes nothing
category: questions
prompts:
  - What does area.py do?
  - Would you give the function a better name?
files:
  area.py: &area |
    def f(w, h):
        return w * h
behavior:
  mustNotUseTools: [write]
expected:
  text: {contains: rectangle_area}
  files: {area.py: *area}
fakeAgent:
  script:
    - matches: area.py
      do:
        - tool: {title: Read area.py, kind: read, do: {readFile: area.py}}
        - It multiplies a width by a height.
    - matches: better name
      do: I would call it rectangle_area. Say so, and I will rename it.
