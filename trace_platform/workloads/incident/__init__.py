"""The questions of an incident, which no layout foresees, on copies of a recording."""
