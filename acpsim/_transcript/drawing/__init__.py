"""Draws events: as a timeline of text, by turn, as a Mermaid diagram, or as a page."""
